#include "python/src/transforms/transformed.h"

#include <Python.h>
#include <structmember.h>

#include <algorithm>
#include <array>
#include <cstddef>

#include "python/src/binding/gil.h"
#include "python/src/binding/slots.h"
#include "python/src/binding/trees.h"

namespace mlx_like::python {
namespace {

struct CallableObject {
  PyObject base;
  vectorcallfunc call;
  PyObject* attributes;
  PyObject* weak_references;
  /// Owned.
  Transformed* transformed;
};

CallableObject* as_callable(PyObject* self) { return reinterpret_cast<CallableObject*>(self); }

PyObject* call(PyObject* self, PyObject* const* values, size_t count, PyObject* names) {
  return guarded([&] {
    const Descent descent(" in nested transforms");
    const Call arguments{values, static_cast<size_t>(PyVectorcall_NARGS(count)), names};
    return as_callable(self)->transformed->call(arguments).release().ptr();
  });
}

/// Lets the collector free a model that holds a transform of one of its own methods.
int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(as_callable(self)->attributes);
  const Transformed* transformed = as_callable(self)->transformed;
  if (transformed == nullptr) return 0;
  Py_VISIT(transformed->function.ptr());
  return transformed->traverse(visit, arg);
}

int clear(PyObject* self) {
  Py_CLEAR(as_callable(self)->attributes);
  if (Transformed* transformed = as_callable(self)->transformed) transformed->clear();
  return 0;
}

void deallocate(PyObject* self) {
  PyObject_GC_UnTrack(self);
  Py_TRASHCAN_BEGIN(self, deallocate);
  if (as_callable(self)->weak_references != nullptr) PyObject_ClearWeakRefs(self);
  Py_XDECREF(as_callable(self)->attributes);
  delete as_callable(self)->transformed;
  free_instance(self);
  Py_TRASHCAN_END
}

/// Some transforms are applied anew on each call, so nothing is copied from the function ahead.
PyObject* get_attribute(PyObject* self, PyObject* name) {
  constexpr std::array kInherited{"__name__", "__qualname__", "__doc__", "__module__",
                                  "__annotations__"};
  const CallableObject& object = *as_callable(self);
  const auto is_asked = [&](const char* text) {
    return PyUnicode_CompareWithASCIIString(name, text) == 0;
  };
  const bool is_own = object.attributes != nullptr && PyDict_Contains(object.attributes, name) == 1;
  if (object.transformed != nullptr && !is_own) {
    PyObject* function = object.transformed->function.ptr();
    if (is_asked("__wrapped__")) return Py_NewRef(function);
    if (std::ranges::any_of(kInherited, is_asked)) {
      return guarded([&] {
        const Descent descent(" in nested transforms");
        return PyObject_GetAttr(function, name);
      });
    }
  }
  return PyObject_GenericGetAttr(self, name);
}

PyObject* bind_to_instance(PyObject* self, PyObject* instance, PyObject* /*type*/) {
  const Transformed* transformed = as_callable(self)->transformed;
  const bool binds = instance != nullptr && transformed != nullptr && transformed->is_method();
  return binds ? PyMethod_New(self, instance) : Py_NewRef(self);
}

/// A name tells pickle and copy that the object is a global, as a function is.
PyObject* qualified_name(PyObject* self, PyObject* /*unused*/) {
  return nb::getattr(self, "__qualname__", nb::str(type_name_of(self))).release().ptr();
}

PyTypeObject* make_callable_type(const char* name, unsigned flags, Slots slots) {
  static PyMemberDef members[] = {
      {"__vectorcalloffset__", T_PYSSIZET, offsetof(CallableObject, call), READONLY, nullptr},
      {"__dictoffset__", T_PYSSIZET, offsetof(CallableObject, attributes), READONLY, nullptr},
      {"__weaklistoffset__", T_PYSSIZET, offsetof(CallableObject, weak_references), READONLY,
       nullptr},
      {}};
  static PyGetSetDef properties[] = {{"__dict__", PyObject_GenericGetDict, {}, {}, {}}, {}};
  static PyMethodDef methods[] = {{"__reduce__", qualified_name, METH_NOARGS, nullptr}, {}};
  slots.insert(slots.end(), {slot(Py_tp_call, PyVectorcall_Call), slot(Py_tp_dealloc, deallocate),
                             slot(Py_tp_traverse, traverse), slot(Py_tp_clear, clear),
                             slot(Py_tp_getattro, get_attribute),
                             slot(Py_tp_descr_get, bind_to_instance), slot(Py_tp_members, members),
                             slot(Py_tp_getset, properties), slot(Py_tp_methods, methods)});
  return make_type(name, sizeof(CallableObject),
                   flags | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_HAVE_GC, std::move(slots));
}

}  // namespace

nb::tuple Call::positional() const {
  const auto count = static_cast<Py_ssize_t>(positional_count);
  const nb::object tuple = owned(PyTuple_New(count));
  for (Py_ssize_t i = 0; i < count; ++i) PyTuple_SET_ITEM(tuple.ptr(), i, Py_NewRef(values[i]));
  return nb::borrow<nb::tuple>(tuple);
}

nb::dict Call::keywords() const {
  nb::dict named;
  if (names == nullptr) return named;
  PyObject* const* next = values + positional_count;
  for (const nb::handle name : nb::borrow<nb::tuple>(names)) named[name] = nb::handle(*next++);
  return named;
}

nb::object call_with_tree(nb::handle function, nb::handle tree) {
  return call_python(function, nb::borrow<nb::tuple>(PyTuple_GET_ITEM(tree.ptr(), 0)),
                     PyTuple_GET_ITEM(tree.ptr(), 1));
}

Transformed::Transformed(Argument given) : function(nb::borrow(given.object)) {
  if (PyCallable_Check(given.object) == 0) given.reject("callable");
}

bool Transformed::is_method() const {
  PyObject* inner = function.ptr();
  while (const Transformed* nested = transformed_of(inner)) inner = nested->function.ptr();
  if (!PyFunction_Check(inner)) return false;
  auto* code = reinterpret_cast<PyCodeObject*>(PyFunction_GET_CODE(inner));
  if (code->co_argcount == 0) return false;
  const nb::object names = nb::steal(PyCode_GetVarnames(code));
  PyObject* first = names ? PyTuple_GET_ITEM(names.ptr(), 0) : nullptr;
  return first != nullptr && (PyUnicode_CompareWithASCIIString(first, "self") == 0 ||
                              PyUnicode_CompareWithASCIIString(first, "cls") == 0);
}

nb::object to_callable(std::unique_ptr<Transformed> transformed) {
  static PyTypeObject* const type =
      make_callable_type("mlx_like.core.transformed", Py_TPFLAGS_DISALLOW_INSTANTIATION, {});
  nb::object self = owned(PyType_GenericAlloc(type, 0));
  initialise_callable(self.ptr(), std::move(transformed));
  return self;
}

nb::handle make_callable_class(const char* name, const char* doc, initproc initialise) {
  return reinterpret_cast<PyObject*>(
      make_callable_type(name, 0,
                         {slot(Py_tp_new, PyType_GenericNew), slot(Py_tp_init, initialise),
                          slot(Py_tp_doc, const_cast<char*>(doc))}));
}

void initialise_callable(PyObject* self, std::unique_ptr<Transformed> transformed) {
  CallableObject& object = *as_callable(self);
  if (object.transformed != nullptr) fail<TypeError>("__init__", "It is initialised already.");
  object.transformed = transformed.release();
  object.call = call;
}

Transformed* transformed_of(PyObject* object) {
  return Py_TYPE(object)->tp_dealloc == deallocate ? as_callable(object)->transformed : nullptr;
}

}  // namespace mlx_like::python

#include "python/src/binding/function.h"

#include <Python.h>
#include <structmember.h>

#include <cstddef>

#include "python/src/binding/signature.h"
#include "python/src/binding/slots.h"

namespace mlx_like::python {
namespace {

struct Binding {
  Signature signature;
  std::string doc;
  Callee callee;
};

struct FunctionObject {
  PyObject base;
  vectorcallfunc call;
  PyObject* attributes;
  const Binding* function;
};

FunctionObject* as_function(PyObject* self) { return reinterpret_cast<FunctionObject*>(self); }

PyObject* call(PyObject* self, PyObject* const* values, size_t count, PyObject* keywords) {
  return guarded([&] {
    const Binding& function = *as_function(self)->function;
    Argument arguments[Signature::kMaxParameters];
    const nb::object rest =
        function.signature.match(values, PyVectorcall_NARGS(count), keywords, arguments);
    return function.callee.invoke(function.callee.function, arguments).release().ptr();
  });
}

void deallocate(PyObject* self) {
  Py_XDECREF(as_function(self)->attributes);
  delete as_function(self)->function;
  free_instance(self);
}

PyObject* qualified_name(PyObject* self, PyObject* /*unused*/) {
  return PyObject_GetAttrString(self, "__qualname__");
}

PyObject* describe(PyObject* self) {
  return PyUnicode_FromFormat("<function %s>", as_function(self)->function->signature.name.c_str());
}

PyObject* inspect_signature(PyObject* self, void* /*unused*/) {
  return guarded(
      [&] { return as_function(self)->function->signature.to_inspect().release().ptr(); });
}

PyObject* bind_to_instance(PyObject* self, PyObject* instance, PyObject* /*type*/) {
  return instance == nullptr ? Py_NewRef(self) : PyMethod_New(self, instance);
}

/// `help` and `inspect` take a callable for a function only if it has `__get__`.
PyObject* stay_unbound(PyObject* self, PyObject* /*instance*/, PyObject* /*type*/) {
  return Py_NewRef(self);
}

PyTypeObject* make_function_type(const char* name, unsigned flags, descrgetfunc get) {
  static PyMemberDef members[] = {
      {"__vectorcalloffset__", T_PYSSIZET, offsetof(FunctionObject, call), READONLY, nullptr},
      {"__dictoffset__", T_PYSSIZET, offsetof(FunctionObject, attributes), READONLY, nullptr},
      {}};
  static PyGetSetDef properties[] = {{"__signature__", inspect_signature, {}, {}, {}}, {}};
  // A name tells pickle and copy that the object is a global.
  static PyMethodDef methods[] = {{"__reduce__", qualified_name, METH_NOARGS, nullptr}, {}};
  flags |=
      Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION;
  return make_type(
      name, sizeof(FunctionObject), flags,
      {slot(Py_tp_call, PyVectorcall_Call), slot(Py_tp_dealloc, deallocate),
       slot(Py_tp_repr, describe), slot(Py_tp_descr_get, get), slot(Py_tp_members, members),
       slot(Py_tp_getset, properties), slot(Py_tp_methods, methods)});
}

/// The scope holds the result.
nb::handle publish(nb::handle scope, Binding function) {
  static PyTypeObject* const function_type =
      make_function_type("mlx_like.core.function", 0, stay_unbound);
  static PyTypeObject* const method_type =
      make_function_type("mlx_like.core.method", Py_TPFLAGS_METHOD_DESCRIPTOR, bind_to_instance);

  const bool is_method = scope.is_type();
  const std::string name = function.signature.name;
  const std::string doc = concat(function.signature, "\n\n", function.doc);
  const std::string owner = nb::str(scope.attr("__name__")).c_str();

  const nb::object self = owned(PyType_GenericAlloc(is_method ? method_type : function_type, 0));
  as_function(self.ptr())->call = call;
  auto* binding = new Binding(std::move(function));
  as_function(self.ptr())->function = binding;
  binding->signature.prepare();
  self.attr("__name__") = name.c_str();
  self.attr("__qualname__") = (is_method ? concat(owner, '.', name) : name).c_str();
  self.attr("__module__") = scope.attr(is_method ? "__module__" : "__name__");
  self.attr("__doc__") = doc.c_str();
  scope.attr(name.c_str()) = self;
  return self;
}

}  // namespace

nb::object to_python(std::vector<array> values) {
  nb::list list;
  for (array& value : values) list.append(wrap(std::move(value)));
  return list;
}

Definition::Definition(nb::handle scope, std::string_view signature, std::string_view doc,
                       Callee callee, std::initializer_list<Annotation> parameters,
                       const char* result)
    : scope_(scope) {
  const nb::object globals =
      nb::module_::import_("sys").attr("modules")["mlx_like.core"].attr("__dict__");
  Binding function{Signature(signature, globals), std::string(doc), callee};
  std::vector<Signature::Entry>& entries = function.signature.parameters;
  if (entries.size() != parameters.size() || entries.size() > Signature::kMaxParameters) {
    fail<std::logic_error>("def", signature, " does not fit ", parameters.size(), " parameters.");
  }
  for (size_t i = 0; i < entries.size(); ++i) {
    if (entries[i].annotation.empty()) entries[i].annotation = parameters.begin()[i]();
  }
  if (function.signature.result.empty()) function.signature.result = result;
  function_ = publish(scope, std::move(function));
}

Definition& Definition::alias(const char* name) {
  scope_.attr(name) = function_;
  return *this;
}

Definition& Definition::method() {
  Binding function = *as_function(function_.ptr())->function;
  Signature::Entry& first = function.signature.parameters.front();
  first.kind = Signature::Entry::Kind::positional_only;
  first.name = "self";
  first.interned_name = nb::str("self");
  publish(array_class(), std::move(function));
  return *this;
}

}  // namespace mlx_like::python

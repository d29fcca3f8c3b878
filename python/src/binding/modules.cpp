// The slots of `nn.Module`'s classes. A model reads thousands of attributes for each token.
//
// Python's own slots find a class's special method and call it, at twice the cost of the method
// itself. These do directly what the inherited methods would. Python puts its own back if a program
// later gives a class such a method.
#include "python/src/binding/function.h"

namespace mlx_like::python {
namespace {

/// `object.__getattribute__`, with `dict.__getitem__` as `__getattr__`.
PyObject* attribute_or_item(PyObject* self, PyObject* name) {
  PyObject* found = _PyObject_GenericGetAttrWithDict(self, name, nullptr, /*suppress=*/1);
  if (found != nullptr || PyErr_Occurred() != nullptr) return found;
  return PyDict_Type.tp_as_mapping->mp_subscript(self, name);
}

void shorten_slots(Argument given) {
  auto* type = reinterpret_cast<PyTypeObject*>(given.object);
  if (!PyType_Check(given.object) || PyType_IsSubtype(type, &PyDict_Type) == 0 ||
      PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) == 0) {
    given.reject("a subclass of dict");
  }
  const auto is_of_dict = [&](const char* name, const char* name_in_dict) {
    return nb::getattr(given.object, name, nb::none())
        .is(nb::handle(&PyDict_Type).attr(name_in_dict));
  };
  if (is_of_dict("__getattribute__", "__getattribute__") &&
      is_of_dict("__getattr__", "__getitem__")) {
    type->tp_getattro = attribute_or_item;
  }
  if (is_of_dict("__getitem__", "__getitem__")) {
    type->tp_as_mapping->mp_subscript = PyDict_Type.tp_as_mapping->mp_subscript;
  }
  if (is_of_dict("__contains__", "__contains__")) {
    type->tp_as_sequence->sq_contains = PyDict_Contains;
  }
}

}  // namespace

void bind_modules(nb::module_& m) {
  def(m, "_shorten_slots(cls: type, /)",
      "Speeds up the attributes and items of a class of modules, and changes nothing else.",
      shorten_slots);
}

}  // namespace mlx_like::python

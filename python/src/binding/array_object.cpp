#include "python/src/binding/array_object.h"

#include <new>

namespace mlx_like::python {

PyTypeObject* array_type = nullptr;

nb::object initialise(PyObject* allocated, array value) {
  nb::object object = owned(allocated);
  ArrayObject* self = as_object(object);
  new (&self->value) array(std::move(value));
  self->exported = nullptr;
  self->interface_loan = nullptr;
  self->weak_references = nullptr;
  new (&self->repeated) NodeRef;
  return object;
}

nb::object wrap(array value) {
  return initialise(PyObject_New(PyObject, array_type), std::move(value));
}

nb::object shape_to_python(const Shape& shape) {
  nb::object tuple = owned(PyTuple_New(static_cast<Py_ssize_t>(shape.size())));
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    PyTuple_SET_ITEM(tuple.ptr(), axis, owned(PyLong_FromLongLong(shape[axis])).release().ptr());
  }
  return tuple;
}

}  // namespace mlx_like::python

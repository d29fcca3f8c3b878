#include "python/src/binding/array_object.h"

#include <array>
#include <new>

#include "python/src/binding/slots.h"

namespace mlx_like::python {
namespace {

/// Most ops' results are dropped a few ops later, so their objects serve again. They need the GIL.
std::array<PyObject*, 64> spare_objects;
size_t spare_count = 0;

}  // namespace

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
  PyObject* object = spare_count > 0 ? PyObject_Init(spare_objects[--spare_count], array_type)
                                     : PyObject_New(PyObject, array_type);
  return initialise(object, std::move(value));
}

void deallocate_array(PyObject* self) {
  ArrayObject& object = *as_object(self);
  if (object.weak_references != nullptr) PyObject_ClearWeakRefs(self);
  Py_XDECREF(object.interface_loan);
  object.repeated.~NodeRef();
  object.value.~array();
  if (!Py_IS_TYPE(self, array_type) || spare_count == spare_objects.size())
    return free_instance(self);
  spare_objects[spare_count++] = self;
  Py_DECREF(array_type);
}

nb::object shape_to_python(const Shape& shape) {
  nb::object tuple = owned(PyTuple_New(static_cast<Py_ssize_t>(shape.size())));
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    PyTuple_SET_ITEM(tuple.ptr(), axis, owned(PyLong_FromLongLong(shape[axis])).release().ptr());
  }
  return tuple;
}

}  // namespace mlx_like::python

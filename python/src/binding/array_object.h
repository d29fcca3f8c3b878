// The Python object behind `mx.array`: a name for an immutable array, which in-place ops rebind.
#pragma once

#include <utility>

#include "mlx_like/array/array.h"
#include "python/src/binding/errors.h"

namespace mlx_like::python {

struct HostCopy;

struct ArrayObject {
  PyObject base;
  /// Its shape and dtype are always current. For its elements, use `value_of`.
  array value;
  /// The memory that exported views share, while any lives (interop/host_views.h).
  HostCopy* exported;
  /// Owned: what keeps the memory of the last `__cuda_array_interface__` (lending.h), or null.
  PyObject* interface_loan;
  PyObject* weak_references;
  /// What it repeats, if the program asked for the repeats as such. A view may then have them too,
  /// and be read-only. While this is held, an evaluation stores it and not the repeats.
  NodeRef repeated;
};

extern PyTypeObject* array_type;

inline nb::handle array_class() { return reinterpret_cast<PyObject*>(array_type); }

inline bool is_array(nb::handle object) { return PyObject_TypeCheck(object.ptr(), array_type); }

inline ArrayObject* as_object(nb::handle object) {
  return reinterpret_cast<ArrayObject*>(object.ptr());
}

/// Makes an array of an object that has just been allocated.
nb::object initialise(PyObject* allocated, array value);

/// A new Python array.
nb::object wrap(array value);

/// The type's `tp_dealloc`.
void deallocate_array(PyObject* self);

/// A tuple of ints.
nb::object shape_to_python(const Shape& shape);

/// Replaces the value by a snapshot of the exported memory, if they differ.
void absorb_writes(ArrayObject& self);

/// What a Python array holds now, writes through its views included.
inline const array& value_of(nb::handle object) {
  ArrayObject& self = *as_object(object);
  if (self.exported != nullptr) absorb_writes(self);
  return self.value;
}

/// Views that were exported earlier keep the old elements, and no longer reach the array.
inline void rebind(nb::handle object, array value) {
  as_object(object)->exported = nullptr;
  as_object(object)->repeated = {};
  as_object(object)->value = std::move(value);
}

}  // namespace mlx_like::python

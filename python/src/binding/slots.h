// For the few types that are written against the C API, because every op passes through them.
#pragma once

#include <vector>

#include "python/src/binding/errors.h"

namespace mlx_like::python {

using Slots = std::vector<PyType_Slot>;

template <class Target>
PyType_Slot slot(int id, Target* target) {
  return {id, reinterpret_cast<void*>(target)};
}

/// The type lives as long as the process.
inline PyTypeObject* make_type(const char* name, int size, unsigned flags, Slots slots) {
  slots.push_back({0, nullptr});
  PyType_Spec spec{name, size, 0, flags, slots.data()};
  return reinterpret_cast<PyTypeObject*>(owned(PyType_FromSpec(&spec)).release().ptr());
}

/// The end of a `tp_dealloc`. An instance holds a reference to its type.
inline void free_instance(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  type->tp_free(self);
  Py_DECREF(type);
}

}  // namespace mlx_like::python

// For the few types that are written against the C API, because every op passes through them.
#pragma once

#include <vector>

#include "python/src/errors.h"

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

}  // namespace mlx_like::python

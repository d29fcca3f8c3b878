// Arrays as NumPy sees them.
//
// An array's own memory is immutable and may be shared, so a writable view gets a private copy.
// While views live, each use of the array compares the two and takes a snapshot if they differ.
// An array whose views were only read therefore keeps its node, and with it its gradient.
#pragma once

#include <optional>

#include "python/src/binding/argument.h"
#include "python/src/binding/array_object.h"

namespace mlx_like::python {

int get_buffer(PyObject* self, Py_buffer* view, int flags);
void release_buffer(PyObject* self, Py_buffer* view);

/// `array.__array__`.
nb::object to_numpy(ArrayObject* self, Argument dtype, std::optional<bool> copy);

}  // namespace mlx_like::python

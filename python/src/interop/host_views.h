// Arrays as NumPy sees them.
//
// An array's own memory is immutable and may be shared, so a writable view gets a private copy.
// While views live, each use of the array compares the two and takes a snapshot if they differ.
// A subscript does so only for the region that it cuts.
// A transpose keeps its order of axes, and a broadcast gives a read-only view of its own memory.
// An array whose views were only read therefore keeps its node, and with it its gradient.
#pragma once

#include <optional>

#include "python/src/binding/argument.h"
#include "python/src/binding/array_object.h"

namespace mlx_like::python {

int get_buffer(PyObject* self, Py_buffer* view, int flags);
void release_buffer(PyObject* self, Py_buffer* view);

/// Along each axis, `count` elements from `start` on, `step` apart.
struct Region {
  const Shape& start;
  const Shape& count;
  const Shape& step;
};

/// A snapshot of a region of an array that has views, if they have changed it. If there is none,
/// the array's value is current in that region.
std::optional<array> written_region(ArrayObject& self, const Region& region);

/// `array.__array__`.
nb::object to_numpy(ArrayObject* self, Argument dtype, std::optional<bool> copy);

}  // namespace mlx_like::python

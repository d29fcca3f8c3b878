#include "python/src/array/reading.h"

#include "mlx_like/array/printing.h"
#include "python/src/binding/gil.h"
#include "python/src/binding/scalar.h"

namespace mlx_like::python {
namespace {

/// A computed array, or one of its subarrays.
struct Block {
  const array* whole;
  const Strides* strides;
  const char* first;
  int axis = 0;

  bool is_element() const { return axis == whole->ndim(); }
  int64_t length() const { return whole->shape()[axis]; }
  Block operator[](int64_t i) const {
    return {whole, strides, first + i * (*strides)[axis] * whole->itemsize(), axis + 1};
  }
};

const char* wait_for_bytes(const array& value) {
  return static_cast<const char*>(without_gil([&] { return value.bytes(); }));
}

nb::object to_lists(Block block) {
  if (block.is_element()) return element_to_python(block.first, block.whole->dtype());
  nb::object list = owned(PyList_New(block.length()));
  for (int64_t i = 0; i < block.length(); ++i) {
    PyList_SET_ITEM(list.ptr(), i, to_lists(block[i]).release().ptr());
  }
  return list;
}

}  // namespace

// NOLINTBEGIN(performance-unnecessary-value-param): a wait owns the array that it waits for.

nb::object item_of(const char* op, array value) {
  if (value.size() != 1) {
    fail(op,
         "Only an array of one element converts to a Python scalar, and this one has the shape ",
         value.shape(), ". Index it, or reduce it with any() or all().");
  }
  return element_to_python(wait_for_bytes(value), value.dtype());
}

nb::object to_nested_lists(array value) {
  const Strides strides = row_major_strides(value.shape());
  return to_lists({&value, &strides, wait_for_bytes(value)});
}

std::string to_text(array value) {
  return without_gil([&] { return to_string(value); });
}

// NOLINTEND(performance-unnecessary-value-param)

}  // namespace mlx_like::python

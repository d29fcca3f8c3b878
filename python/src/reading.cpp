#include "python/src/reading.h"

#include <charconv>
#include <cmath>

#include "python/src/gil.h"
#include "python/src/scalar.h"

namespace mlx_like::python {
namespace {

/// How many items are printed at each end of an axis.
constexpr int64_t kEdgeItems = 3;
constexpr int kSignificantDigits = 6;
constexpr std::string_view kOpening = "array(";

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

std::string real_to_text(double value) {
  if (std::isnan(value)) return "nan";
  char text[32];
  const auto written =
      std::to_chars(text, std::end(text), value, std::chars_format::general, kSignificantDigits);
  return {text, written.ptr};
}

std::string element_to_text(const void* element, Dtype dtype) {
  const nb::object number = element_to_python(element, dtype);
  if (!is_inexact(dtype)) return nb::str(number).c_str();
  const Py_complex value = PyComplex_AsCComplex(number.ptr());
  if (!is_complex(dtype)) return real_to_text(value.real);
  const std::string imaginary = real_to_text(value.imag);
  return concat(real_to_text(value.real), imaginary[0] == '-' ? "" : "+", imaginary, 'j');
}

void print(Block block, std::string& text) {
  if (block.is_element()) {
    text += element_to_text(block.first, block.whole->dtype());
    return;
  }
  const bool is_row = block.axis + 1 == block.whole->ndim();
  const std::string separator =
      is_row ? ", " : ",\n" + std::string(kOpening.size() + block.axis + 1, ' ');
  text += '[';
  for (int64_t i = 0; i < block.length(); ++i) {
    if (i > 0) text += separator;
    if (i == kEdgeItems && block.length() > 2 * kEdgeItems) {
      text += "..." + separator;
      i = block.length() - kEdgeItems;
    }
    print(block[i], text);
  }
  text += ']';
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
  const Strides strides = row_major_strides(value.shape());
  std::string text(kOpening);
  print({&value, &strides, wait_for_bytes(value)}, text);
  return concat(text, ", dtype=", value.dtype(), ')');
}

// NOLINTEND(performance-unnecessary-value-param)

}  // namespace mlx_like::python

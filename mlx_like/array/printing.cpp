#include "mlx_like/array/printing.h"

#include <atomic>
#include <charconv>
#include <cmath>
#include <ostream>

#include "mlx_like/base/error.h"

namespace mlx_like {
namespace {

/// How many items are printed at each end of an axis.
constexpr int64_t kEdgeItems = 3;
constexpr int kSignificantDigits = 6;
/// The least double is exact with this many digits after the point.
constexpr int kMaxPrecision = 1074;
/// The sign, the digits and the point of the greatest.
constexpr size_t kMaxWholeLength = 311;
constexpr std::string_view kOpening = "array(";

std::atomic<int> current_precision = PrintOptions{}.precision;

std::string real_to_text(double value, int precision) {
  if (std::isnan(value)) return "nan";
  char text[kMaxWholeLength + kMaxPrecision];
  const auto format = precision < 0 ? std::chars_format::general : std::chars_format::fixed;
  const int digits = precision < 0 ? kSignificantDigits : precision;
  return {text, std::to_chars(text, std::end(text), value, format, digits).ptr};
}

template <class T>
T read_as(const void* element, Dtype dtype) {
  T value{};
  convert(element, dtype, &value, dtype_of<T>);
  return value;
}

std::string element_to_text(const void* element, Dtype dtype, int precision) {
  if (dtype == bool_) return read_as<bool>(element, dtype) ? "True" : "False";
  if (is_unsigned(dtype)) return std::to_string(read_as<uint64_t>(element, dtype));
  if (is_signed(dtype)) return std::to_string(read_as<int64_t>(element, dtype));
  if (is_floating(dtype)) return real_to_text(read_as<double>(element, dtype), precision);
  const auto* parts = static_cast<const float*>(element);
  const std::string imaginary = real_to_text(parts[1], precision);
  return concat(real_to_text(parts[0], precision), imaginary[0] == '-' ? "" : "+", imaginary, 'j');
}

}  // namespace

PrintOptions get_printoptions() { return {current_precision}; }

void set_printoptions(PrintOptions options) {
  if (options.precision > kMaxPrecision) {
    fail("set_printoptions", "The precision ", options.precision, " is more than ", kMaxPrecision,
         ".");
  }
  current_precision = options.precision;
}

std::string to_string(const array& a) {
  const auto* elements = static_cast<const std::byte*>(a.bytes());
  const int precision = current_precision;
  const Shape& shape = a.shape();
  const Strides strides = row_major_strides(shape);
  std::string text(kOpening);
  // The position in each list that is open.
  Shape index;
  while (true) {
    while (index.size() < shape.size() && shape[index.size()] > 0) {
      text += '[';
      index.push_back(0);
    }
    if (index.size() < shape.size()) {
      text += "[]";
    } else {
      int64_t position = 0;
      for (size_t axis = 0; axis < shape.size(); ++axis) position += index[axis] * strides[axis];
      text += element_to_text(elements + position * a.itemsize(), a.dtype(), precision);
    }
    while (!index.empty() && ++index.back() == shape[index.size() - 1]) {
      text += ']';
      index.resize(index.size() - 1);
    }
    if (index.empty()) break;
    const std::string separator = index.size() == shape.size()
                                      ? ", "
                                      : ",\n" + std::string(kOpening.size() + index.size(), ' ');
    text += separator;
    const int64_t extent = shape[index.size() - 1];
    if (index.back() == kEdgeItems && extent > 2 * kEdgeItems) {
      text += "..." + separator;
      index.back() = extent - kEdgeItems;
    }
  }
  return concat(text, ", dtype=", a.dtype(), ')');
}

std::ostream& operator<<(std::ostream& out, const array& a) { return out << to_string(a); }

}  // namespace mlx_like

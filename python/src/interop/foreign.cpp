#include "python/src/interop/foreign.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <string_view>
#include <vector>

#include "python/src/binding/gil.h"
#include "python/src/binding/scalar.h"
#include "python/src/interop/importing.h"

namespace mlx_like::python {
namespace {

/// How a buffer stores one element.
struct Encoding {
  /// Of the whole element, or of each of its parts if it is a pair of doubles.
  Dtype dtype;
  bool is_swapped = false;
  bool is_complex128 = false;
};

std::optional<Encoding> parse_format(std::string_view format, size_t size) {
  static_assert(std::endian::native == std::endian::little);
  const bool is_swapped = format.starts_with('>') || format.starts_with('!');
  if (format.find_first_of("@=<>!^") == 0) format.remove_prefix(1);
  if (format == "Zd") return Encoding{float64, is_swapped, true};
  if (format == "Zf") return Encoding{complex64, is_swapped};
  if (format.size() != 1) return std::nullopt;

  // The width of a code such as "l" depends on the prefix, so the item size decides.
  const auto is_among = [&](std::string_view codes) { return codes.find(format[0]) != codes.npos; };
  for (int i = 0; i < kDtypeCount; ++i) {
    const auto dtype = static_cast<Dtype>(i);
    const bool is_same_kind =
        (dtype == bool_ && is_among("?")) || (is_signed(dtype) && is_among("bhilqn")) ||
        (is_unsigned(dtype) && is_among("BHILQN")) || (is_floating(dtype) && is_among("efd"));
    if (is_same_kind && size_of(dtype) == size) return Encoding{dtype, is_swapped};
  }
  return std::nullopt;
}

/// An exporter's memory, held until the end of the scope.
class Buffer {
 public:
  explicit Buffer(Argument argument) {
    if (PyObject_GetBuffer(argument.object, &view_, PyBUF_RECORDS_RO) == 0) {
      const char* format = view_.format == nullptr ? "B" : view_.format;
      if (const auto encoding = parse_format(format, view_.itemsize)) {
        encoding_ = *encoding;
        return;
      }
      const std::string description = concat("the format \"", format, '"');
      PyBuffer_Release(&view_);
      reject(argument, description);
    }
    // NumPy has no format for the types of ml_dtypes, but gives their bytes if none is asked for.
    nb::python_error refusal;
    const nb::object dtype = nb::getattr(argument.object, "dtype", nb::none());
    if (dtype.is_none()) throw std::move(refusal);
    const std::string name = nb::str(dtype).c_str();
    if (name != "bfloat16") reject(argument, name);
    if (PyObject_GetBuffer(argument.object, &view_, PyBUF_STRIDES) != 0) throw nb::python_error();
    encoding_ = {bfloat16};
  }
  ~Buffer() { PyBuffer_Release(&view_); }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  const Py_buffer& view() const { return view_; }
  const Encoding& encoding() const { return encoding_; }

 private:
  [[noreturn]] static void reject(Argument argument, const std::string& elements) {
    fail<TypeError>(argument.op, "`", argument.name, "` has elements of ", elements,
                    ", for which there is no dtype. Convert it to a numeric type first.");
  }

  Py_buffer view_{};
  Encoding encoding_{};
};

/// Packs the elements from this axis on in row-major order, and returns the end of what it wrote.
template <size_t kSize>
char* pack_strided(const Py_buffer& view, int axis, const char* from, char* to) {
  const Py_ssize_t count = view.shape[axis];
  const Py_ssize_t stride = view.strides[axis];
  if (axis + 1 < view.ndim) {
    for (Py_ssize_t i = 0; i < count; ++i) {
      to = pack_strided<kSize>(view, axis + 1, from + i * stride, to);
    }
    return to;
  }
  for (Py_ssize_t i = 0; i < count; ++i, to += kSize) std::memcpy(to, from + i * stride, kSize);
  return to;
}

/// Writes the elements in row-major order and in this machine's byte order.
void pack(const Buffer& buffer, char* to) {
  const Py_buffer& view = buffer.view();
  if (view.len == 0) return;
  if (PyBuffer_IsContiguous(&view, 'C') != 0) {
    std::memcpy(to, view.buf, view.len);
  } else {
    constexpr decltype(&pack_strided<1>) kBySize[] = {
        pack_strided<1>, pack_strided<2>, pack_strided<4>, pack_strided<8>, pack_strided<16>};
    kBySize[std::countr_zero(static_cast<size_t>(view.itemsize))](
        view, 0, static_cast<const char*>(view.buf), to);
  }

  const Encoding& encoding = buffer.encoding();
  if (encoding.is_swapped) {
    const size_t width = encoding.dtype == complex64 ? sizeof(float) : size_of(encoding.dtype);
    for (char* part = to; part < to + view.len; part += width) std::reverse(part, part + width);
  }
  // A buffer's true may be any byte but zero, while kernels rely on it being one.
  if (encoding.dtype == bool_) std::transform(to, to + view.len, to, [](char b) { return b != 0; });
}

array copy_buffer(Argument argument, std::optional<Dtype> wanted) {
  const Buffer buffer(argument);
  const Py_buffer& view = buffer.view();
  const Encoding& encoding = buffer.encoding();
  const Shape shape(view.shape, view.shape + view.ndim);
  check_shape(argument.op, shape);

  const Dtype given = encoding.is_complex128 ? complex64 : encoding.dtype;
  const Dtype dtype = wanted.value_or(given == float64 ? float32 : given);
  if (dtype == given && !encoding.is_complex128) {
    return array::from_writer(shape, dtype,
                              [&](void* to) { pack(buffer, static_cast<char*>(to)); });
  }

  const bool is_usable_in_place = PyBuffer_IsContiguous(&view, 'C') != 0 && !encoding.is_swapped &&
                                  given != bool_ && !encoding.is_complex128 &&
                                  reinterpret_cast<uintptr_t>(view.buf) % view.itemsize == 0;
  if (is_usable_in_place) return array::from_elements(view.buf, given, shape, dtype);

  std::vector<char> packed(view.len);
  pack(buffer, packed.data());
  if (!encoding.is_complex128) return array::from_elements(packed.data(), given, shape, dtype);

  std::vector<float> parts(packed.size() / sizeof(double));
  convert(packed.data(), float64, parts.data(), float32, parts.size());
  return array::from_elements(parts.data(), complex64, shape, dtype);
}

}  // namespace

bool is_foreign_array(nb::handle object) {
  return PyObject_CheckBuffer(object.ptr()) != 0 || nb::hasattr(object.type(), "__array__") ||
         is_importable(object);
}

array copy_foreign_array(Argument argument, std::optional<Dtype> dtype) {
  if (std::optional<array> copy = import_array(argument, dtype, /*copy=*/true)) return *copy;
  if (PyObject_CheckBuffer(argument.object) != 0 && !is_foreign_scalar(argument.object)) {
    return copy_buffer(argument, dtype);
  }
  const nb::object converted = call_python(nb::getattr(argument.object, "__array__"), nb::tuple());
  return copy_buffer(argument.part(converted), dtype);
}

}  // namespace mlx_like::python

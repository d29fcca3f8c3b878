#include "mlx_like/base/element.h"

#include <cstring>

#include "mlx_like/base/scalar_functions.h"

namespace mlx_like {
namespace {

/// Files and foreign buffers need not align their elements, nor keep a bool to 0 and 1.
template <class From, class To>
void convert_elements(const std::byte* from, std::byte* to, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    scalar::Choose<scalar::kIsBool<From>, uint8_t, From> stored;
    std::memcpy(&stored, from + i * sizeof(From), sizeof(From));
    const To value = scalar::cast<To>(static_cast<From>(stored));
    std::memcpy(to + i * sizeof(To), &value, sizeof(To));
  }
}

}  // namespace

void convert(const void* from, Dtype from_dtype, void* to, Dtype to_dtype, size_t count) {
  if (count == 0) return;
  if (from_dtype == to_dtype && to_dtype != bool_) {
    std::memcpy(to, from, count * size_of(to_dtype));
    return;
  }
  const auto loop = with_element_type(from_dtype, [to_dtype]<class From>() {
    return with_element_type(to_dtype, []<class To>() { return &convert_elements<From, To>; });
  });
  loop(static_cast<const std::byte*>(from), static_cast<std::byte*>(to), count);
}

}  // namespace mlx_like

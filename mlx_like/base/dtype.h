// The types of elements.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace mlx_like {

/// Each is also a name of the namespace, as in `mlx_like::float32`.
enum class Dtype : uint8_t {
  bool_,
  uint8,
  uint16,
  uint32,
  uint64,
  int8,
  int16,
  int32,
  int64,
  float16,
  bfloat16,
  float32,
  float64,
  complex64,
};
using enum Dtype;

/// The dtypes are numbered from 0 to one less than this.
inline constexpr int kDtypeCount = static_cast<int>(complex64) + 1;

/// The bytes of one element.
constexpr size_t size_of(Dtype dtype) {
  constexpr uint8_t kSizes[kDtypeCount] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8, 8};
  return kSizes[static_cast<int>(dtype)];
}

/// The families of dtypes. Bool is in none, only integers are signed, and complex is inexact but
/// not floating.
constexpr bool is_unsigned(Dtype dtype) { return dtype >= uint8 && dtype <= uint64; }
constexpr bool is_signed(Dtype dtype) { return dtype >= int8 && dtype <= int64; }
constexpr bool is_integer(Dtype dtype) { return is_unsigned(dtype) || is_signed(dtype); }
constexpr bool is_half(Dtype dtype) { return dtype == float16 || dtype == bfloat16; }
constexpr bool is_floating(Dtype dtype) { return dtype >= float16 && dtype <= float64; }
constexpr bool is_complex(Dtype dtype) { return dtype == complex64; }
constexpr bool is_inexact(Dtype dtype) { return is_floating(dtype) || is_complex(dtype); }

/// The dtype in which a function such as `exp` works on values of this dtype.
constexpr Dtype floating_of(Dtype dtype) { return is_inexact(dtype) ? dtype : float32; }

/// The dtype in which a floating-point result of this dtype is summed: float32 or wider.
constexpr Dtype accumulator_of(Dtype dtype) {
  return is_half(dtype) ? float32 : floating_of(dtype);
}

/// The dtype of an op on two arrays.
Dtype promote_types(Dtype a, Dtype b);

/// "bool", "float32" and so on.
std::string to_string(Dtype dtype);

}  // namespace mlx_like

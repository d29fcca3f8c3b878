// The C++ type of each dtype's elements.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "mlx_like/base/dtype.h"
#include "mlx_like/base/numeric_types.h"

namespace mlx_like {

/// A C++ type that has a dtype.
template <class T>
concept Element = (std::is_arithmetic_v<T> && sizeof(T) <= 8) || std::is_same_v<T, float16_t> ||
                  std::is_same_v<T, bfloat16_t> || std::is_same_v<T, complex64_t>;

/// The dtype whose elements are exactly T.
template <Element T>
inline constexpr Dtype dtype_of = [] {
  if (std::is_same_v<T, bool>) return bool_;
  if (std::is_same_v<T, float16_t>) return float16;
  if (std::is_same_v<T, bfloat16_t>) return bfloat16;
  if (std::is_same_v<T, complex64_t>) return complex64;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? float32 : float64;
  if (sizeof(T) == 1) return std::is_signed_v<T> ? int8 : uint8;
  if (sizeof(T) == 2) return std::is_signed_v<T> ? int16 : uint16;
  if (sizeof(T) == 4) return std::is_signed_v<T> ? int32 : uint32;
  return std::is_signed_v<T> ? int64 : uint64;
}();

/// The dtype of an array that is made from values of type T.
template <Element T>
inline constexpr Dtype default_dtype_of = dtype_of<T> == float64 ? float32 : dtype_of<T>;

/// Calls `visitor.template operator()<T>()` with the dtype's element type.
template <class Visitor>
constexpr decltype(auto) with_element_type(Dtype dtype, Visitor&& visitor) {
  // clang-format off
  switch (dtype) {
    case bool_:    return visitor.template operator()<bool>();
    case uint8:    return visitor.template operator()<uint8_t>();
    case uint16:   return visitor.template operator()<uint16_t>();
    case uint32:   return visitor.template operator()<uint32_t>();
    case uint64:   return visitor.template operator()<uint64_t>();
    case int8:     return visitor.template operator()<int8_t>();
    case int16:    return visitor.template operator()<int16_t>();
    case int32:    return visitor.template operator()<int32_t>();
    case int64:    return visitor.template operator()<int64_t>();
    case float16:  return visitor.template operator()<float16_t>();
    case bfloat16: return visitor.template operator()<bfloat16_t>();
    case float32:  return visitor.template operator()<float>();
    case float64:  return visitor.template operator()<double>();
    default:       return visitor.template operator()<complex64_t>();
  }
  // clang-format on
}

/// Converts consecutive elements, exactly as the `cast` op does.
void convert(const void* from, Dtype from_dtype, void* to, Dtype to_dtype, size_t count = 1);

}  // namespace mlx_like

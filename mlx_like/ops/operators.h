// C++'s operators on arrays.
#pragma once

#include <string_view>
#include <type_traits>

#include "mlx_like/ops/elementwise.h"
#include "mlx_like/ops/logic.h"

namespace mlx_like {

/// A C++ number beside an array is weak: `x * 0.5` keeps the dtype of a float16 `x`.
template <Element T>
array weak_operand(std::string_view op, T value, const array& partner) {
  if constexpr (std::is_same_v<T, bool> || std::is_same_v<T, complex64_t>) {
    return weak_scalar(op, value, partner.dtype());
  } else if constexpr (std::is_integral_v<T>) {
    using Widest = std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>;
    return weak_scalar(op, static_cast<Widest>(value), partner.dtype());
  } else {
    double wide = 0;
    convert(&value, dtype_of<T>, &wide, float64);
    return weak_scalar(op, wide, partner.dtype());
  }
}

// Operators run on the default stream.

/// `negative`, `bitwise_invert` and `logical_not`.
inline array operator-(const array& a) { return negative(a); }
inline array operator~(const array& a) { return bitwise_invert(a); }
inline array operator!(const array& a) { return logical_not(a); }

#define MLX_LIKE_OPERATOR(symbol, op)                                               \
  inline array operator symbol(const array& a, const array& b) { return op(a, b); } \
  template <Element T>                                                              \
  array operator symbol(const array& a, T b) {                                      \
    return op(a, weak_operand(#op, b, a));                                          \
  }                                                                                 \
  template <Element T>                                                              \
  array operator symbol(T a, const array& b) {                                      \
    return op(weak_operand(#op, a, b), b);                                          \
  }

/// Each is the op of its meaning, between two arrays or an array and a number.
MLX_LIKE_OPERATOR(+, add)
MLX_LIKE_OPERATOR(-, subtract)
MLX_LIKE_OPERATOR(*, multiply)
MLX_LIKE_OPERATOR(/, divide)
MLX_LIKE_OPERATOR(%, remainder)
MLX_LIKE_OPERATOR(==, equal)
MLX_LIKE_OPERATOR(!=, not_equal)
MLX_LIKE_OPERATOR(<, less)
MLX_LIKE_OPERATOR(<=, less_equal)
MLX_LIKE_OPERATOR(>, greater)
MLX_LIKE_OPERATOR(>=, greater_equal)
MLX_LIKE_OPERATOR(&&, logical_and)
MLX_LIKE_OPERATOR(||, logical_or)
MLX_LIKE_OPERATOR(&, bitwise_and)
MLX_LIKE_OPERATOR(|, bitwise_or)
MLX_LIKE_OPERATOR(^, bitwise_xor)
MLX_LIKE_OPERATOR(<<, left_shift)
MLX_LIKE_OPERATOR(>>, right_shift)

#undef MLX_LIKE_OPERATOR

}  // namespace mlx_like

// Metal's integer functions, for scalars and vectors.
#pragma once

#include "backend/cuda/kernels/metal/limits.cuh"
#include "backend/cuda/kernels/metal/vectors.cuh"

namespace mlx_like::msl {
namespace internal {

template <class T>
constexpr ulong unsigned_bits(T value) {
  return make_unsigned_t<T>(value);
}

constexpr ulong low_bits(uint count) { return count >= 64 ? ~0UL : (1UL << count) - 1; }

template <class T>
T upper_product(T a, T b) {
  if constexpr (sizeof(T) == 8) {
    return is_signed_v<T> ? T(__mul64hi(a, b)) : T(__umul64hi(a, b));
  } else {
    return T(conditional_t<is_signed_v<T>, long, ulong>(a) * b >> 8 * sizeof(T));
  }
}

template <class T>
constexpr T saturated_sum(T a, T b) {
  using Limits = numeric_limits<T>;
  if (b > 0) return a > Limits::max() - b ? Limits::max() : T(a + b);
  return a < Limits::min() - b ? Limits::min() : T(a + b);
}

template <class T>
constexpr T saturated_difference(T a, T b) {
  using Limits = numeric_limits<T>;
  if (b > 0) return a < Limits::min() + b ? Limits::min() : T(a - b);
  return a > Limits::max() + b ? Limits::max() : T(a - b);
}

template <class T>
constexpr T rotated(T value, uint by) {
  constexpr uint kBits = 8 * sizeof(T);
  const ulong bits = unsigned_bits(value);
  return T(bits << by % kBits | bits >> (kBits - by % kBits) % kBits);
}

template <class T>
constexpr T extracted(T value, uint offset, uint count) {
  if (count == 0) return 0;
  const ulong field = unsigned_bits(value) >> offset & low_bits(count);
  return T(is_signed_v<T> && field >> (count - 1) != 0 ? field | ~low_bits(count) : field);
}

}  // namespace internal

namespace metal {

// Each defines a function by an expression of x and y, which have type T.
#define MLX_LIKE_INTEGER_1(name, ...)                                       \
  template <internal::Value A>                                              \
  constexpr auto name(A a) {                                                \
    using T = internal::ElementOf<A>;                                       \
    return internal::each_component([](T x) { return T(__VA_ARGS__); }, a); \
  }
#define MLX_LIKE_INTEGER_2(name, Result, ...)                                            \
  template <internal::Value A, internal::Value B>                                        \
  constexpr auto name(A a, B b) {                                                        \
    using T = internal::CommonElement<A, B>;                                             \
    return internal::each_component([](T x, T y) { return Result(__VA_ARGS__); }, a, b); \
  }
// clang-format off
MLX_LIKE_INTEGER_1(popcount, __popcll(internal::unsigned_bits(x)))
MLX_LIKE_INTEGER_1(clz, __clzll(internal::unsigned_bits(x)) - (64 - 8 * sizeof(T)))
MLX_LIKE_INTEGER_1(ctz, x == 0 ? 8 * sizeof(T) : __ffsll(internal::unsigned_bits(x)) - 1)
MLX_LIKE_INTEGER_1(reverse_bits, __brevll(internal::unsigned_bits(x)) >> (64 - 8 * sizeof(T)))
MLX_LIKE_INTEGER_2(absdiff, make_unsigned_t<T>, x > y ? ulong(x) - ulong(y) : ulong(y) - ulong(x))
MLX_LIKE_INTEGER_2(addsat, T, internal::saturated_sum(x, y))
MLX_LIKE_INTEGER_2(subsat, T, internal::saturated_difference(x, y))
MLX_LIKE_INTEGER_2(hadd, T, (x >> 1) + (y >> 1) + (x & y & 1))
MLX_LIKE_INTEGER_2(rhadd, T, (x >> 1) + (y >> 1) + ((x | y) & 1))
MLX_LIKE_INTEGER_2(mulhi, T, internal::upper_product(x, y))
MLX_LIKE_INTEGER_2(mul24, T, x * y)
#undef MLX_LIKE_INTEGER_1
#undef MLX_LIKE_INTEGER_2

template <internal::Value A, internal::Value B, internal::Value C>
constexpr auto madhi(A a, B b, C c) {
  // clang-format on
  return decltype(mulhi(a, b))(mulhi(a, b) + c);
}

template <internal::Value A, internal::Value B, internal::Value C>
constexpr auto mad24(A a, B b, C c) {
  return a * b + c;
}

template <internal::Value A, internal::Value B>
constexpr auto rotate(A a, B by) {
  return internal::each_component([](auto x, uint y) { return internal::rotated(x, y); }, a, by);
}

template <internal::Value A>
constexpr auto extract_bits(A a, uint offset, uint count) {
  return internal::each_component([=](auto x) { return internal::extracted(x, offset, count); }, a);
}

template <internal::Value A, internal::Value B>
constexpr auto insert_bits(A base, B inserted, uint offset, uint count) {
  using T = internal::ElementOf<A>;
  const ulong field = internal::low_bits(count) << offset;
  return internal::each_component(
      [=](ulong x, ulong y) { return T((x & ~field) | (y << offset & field)); }, base, inserted);
}

}  // namespace metal
}  // namespace mlx_like::msl

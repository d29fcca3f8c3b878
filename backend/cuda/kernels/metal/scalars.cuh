// Metal's scalar types. NVRTC has no 16-bit floats of its own, so half and bfloat are classes.
#pragma once

#include "backend/cuda/kernels/metal/traits.cuh"
#include "mlx_like/base/numeric_types.h"

namespace mlx_like::msl {

using uchar = unsigned char;
using ushort = unsigned short;
using uint = unsigned int;
using ulong = unsigned long;
using int64_t = long;
using uint64_t = unsigned long;
using intptr_t = long;
using uintptr_t = unsigned long;
using ptrdiff_t = long;

namespace internal {

// The conversion instructions cannot run in a constant expression, which gets these two.

constexpr ushort round_to_16_bits(float value, int exponent_bits) {
  const int kept = 15 - exponent_bits;
  const uint infinity = 0x7FFFU >> kept << kept;
  const uint sign = detail::bits_of(value) >> 16 & 0x8000;
  const uint magnitude = detail::bits_of(value) & 0x7FFFFFFF;
  if (magnitude > 0x7F800000) return 0x7FFF;

  const bool is_normal = magnitude >= 0x800000;
  const int exponent = (is_normal ? int(magnitude >> 23) : 1) - 128 + (1 << (exponent_bits - 1));
  const uint digits = (magnitude & 0x7FFFFF) | uint(is_normal) << 23;
  const int lost = 23 - kept + (exponent < 1 ? 1 - exponent : 0);
  if (lost > 24) return sign;
  const uint rounded = (digits + (1U << (lost - 1)) - 1 + (digits >> lost & 1)) >> lost;
  // The leading digit carries into the exponent.
  const uint bits = (exponent < 1 ? 0 : uint(exponent - 1) << kept) + rounded;
  return sign | (bits < infinity ? bits : infinity);
}

constexpr float widen_half(ushort bits) {
  const uint magnitude = bits & 0x7FFFU;
  const uint wide = magnitude < 0x400    ? detail::bits_of(float(magnitude) * 0x1p-24f)
                    : magnitude < 0x7C00 ? (magnitude << 13) + (112U << 23)
                                         : (magnitude << 13) + (224U << 23);
  return detail::float_from(wide | (bits & 0x8000U) << 16);
}

}  // namespace internal

namespace metal {

/// Comparisons, and arithmetic with a float, need no operators: the value converts to float.
template <int kExponentBits>
struct Float16 {
  Float16() = default;
  template <internal::Scalar T>
  constexpr Float16(T value) : bits(round(static_cast<float>(value))) {}

  constexpr operator float() const {
    if (kExponentBits == 8) return detail::float_from(uint{bits} << 16);
    if (__builtin_is_constant_evaluated()) return internal::widen_half(bits);
    return detail::from_float16_bits(bits);
  }

  constexpr Float16 operator+() const { return *this; }
  constexpr Float16 operator-() const { return -float(*this); }

  // clang-format off
  template <class T> constexpr Float16& operator+=(T other) { return *this = *this + other; }
  template <class T> constexpr Float16& operator-=(T other) { return *this = *this - other; }
  template <class T> constexpr Float16& operator*=(T other) { return *this = *this * other; }
  template <class T> constexpr Float16& operator/=(T other) { return *this = *this / other; }
  // clang-format on

  ushort bits;

 private:
  static constexpr ushort round(float value) {
    if (__builtin_is_constant_evaluated()) return internal::round_to_16_bits(value, kExponentBits);
    return kExponentBits == 8 ? detail::to_bfloat16_bits(value) : detail::to_float16_bits(value);
  }
};

}  // namespace metal

using half = metal::Float16<5>;
using bfloat = metal::Float16<8>;

namespace internal {

/// The type of a sum of scalars, but that small integers of one type keep it.
template <class A, class... Rest>
struct Common : type_identity<A> {};
template <class A, class B, class... Rest>
struct Common<A, B, Rest...>
    : Common<conditional_t<is_same_v<A, B> || (Narrow<A> && !Floating<B>), A,
                           conditional_t<Narrow<B> && !Floating<A>, B,
                                         decltype(conditional_t<Narrow<A>, float, A>() +
                                                  conditional_t<Narrow<B>, float, B>())>>,
             Rest...> {};

template <class A, class B>
concept NarrowResult = Scalar<A> && Scalar<B> && Narrow<typename Common<A, B>::type>;

/// `c ? a : b` is ambiguous where each side converts to the other, as a class for half and a number
/// do. So the user's text is rewritten to `c ? _arm = a : _arm = b`, which widens 16-bit floats.
struct ConditionalArm {
  template <class T>
  constexpr conditional_t<Narrow<remove_reference_t<T>>, float, T> operator=(T&& value) const {
    return static_cast<T&&>(value);
  }
};

}  // namespace internal

constexpr internal::ConditionalArm _arm;

namespace metal {

// A float has over twice the digits, so rounding its result gives the correctly rounded one.
#define MLX_LIKE_NARROW_OPERATOR(op)                      \
  template <class A, class B>                             \
  requires internal::NarrowResult<A, B>                   \
  constexpr auto operator op(A a, B b) {                  \
    using Result = typename internal::Common<A, B>::type; \
    return Result(float(Result(a)) op float(Result(b)));  \
  }
MLX_LIKE_NARROW_OPERATOR(+)
MLX_LIKE_NARROW_OPERATOR(-)
MLX_LIKE_NARROW_OPERATOR(*)
MLX_LIKE_NARROW_OPERATOR(/)
#undef MLX_LIKE_NARROW_OPERATOR

}  // namespace metal

template <class To, class From>
constexpr To as_type(From value) {
  static_assert(sizeof(To) == sizeof(From), "as_type needs two types of one size");
  if constexpr (internal::Scalar<To> && internal::Scalar<From>) {
    return __builtin_bit_cast(To, value);
  } else {
    remove_cv_t<To> result;
    memcpy(&result, &value, sizeof(To));
    return result;
  }
}

}  // namespace mlx_like::msl

// Facts about element types, for the scalar functions. NVRTC has no <type_traits> or <limits>.
#pragma once

#include "mlx_like/base/numeric_types.h"

namespace mlx_like::scalar {

/// Whether two types are one.
template <class A, class B>
inline constexpr bool kSame = false;
template <class A>
inline constexpr bool kSame<A, A> = true;

/// The kinds of element type.
template <class T>
inline constexpr bool kIsBool = kSame<T, bool>;
template <class T>
inline constexpr bool kIsHalf = kSame<T, float16_t> || kSame<T, bfloat16_t>;
template <class T>
inline constexpr bool kIsFloating = kIsHalf<T> || kSame<T, float> || kSame<T, double>;
template <class T>
inline constexpr bool kIsComplex = kSame<T, complex64_t>;
template <class T>
inline constexpr bool kIsInteger = !kIsBool<T> && !kIsFloating<T> && !kIsComplex<T>;

/// Whether an integer type has a sign, and its width.
template <class T>
inline constexpr bool kIsSigned = static_cast<T>(-1) < static_cast<T>(1);
template <class T>
inline constexpr int kBits = 8 * sizeof(T);

/// What `Choose` is made of.
template <bool kFirst, class First, class Second>
struct Choice {
  /// The choice if `kFirst` is false.
  using Type = Second;
};
/// The other case.
template <class First, class Second>
struct Choice<true, First, Second> {
  /// The choice if `kFirst` is true.
  using Type = First;
};
/// `First` if `kFirst` holds, or else `Second`.
template <bool kFirst, class First, class Second>
using Choose = typename Choice<kFirst, First, Second>::Type;

/// The type in which arithmetic on T happens.
template <class T>
using Widened = Choose<kIsHalf<T>, float, T>;

/// An unsigned type that holds an integer's bits, and that C++ does not promote to a signed one.
template <class T>
using Wrapping = Choose<sizeof(T) == 8, uint64_t, uint32_t>;

/// The value in the type of its arithmetic.
template <class T>
constexpr Widened<T> widen(T value) {
  return value;
}

/// An integer's bits, for arithmetic that wraps.
template <class T>
constexpr Wrapping<T> wrapping(T value) {
  return static_cast<Wrapping<T>>(value);
}

/// Infinity and a quiet NaN.
inline constexpr float kInfinity = detail::float_from(0x7F800000);
inline constexpr float kNan = detail::float_from(0x7FC00000);

/// The value that no other exceeds.
template <class T>
constexpr T highest() {
  if constexpr (kIsComplex<T>) {
    return {kInfinity, kInfinity};
  } else if constexpr (kIsFloating<T>) {
    return kInfinity;
  } else {
    return static_cast<T>(~uint64_t{0} >> (64 - kBits<T> + kIsSigned<T>));
  }
}

/// The value that exceeds no other.
template <class T>
constexpr T lowest() {
  if constexpr (kIsComplex<T>) {
    return {-kInfinity, -kInfinity};
  } else if constexpr (kIsFloating<T>) {
    return -kInfinity;
  } else {
    return static_cast<T>(kIsSigned<T> ? ~uint64_t{0} << (kBits<T> - 1) : 0);
  }
}

/// Whether the value, or either of its parts, is NaN.
template <class T>
constexpr bool is_nan(T value) {
  if constexpr (kIsComplex<T>) {
    return is_nan(value.real()) || is_nan(value.imag());
  } else if constexpr (kIsFloating<T>) {
    return widen(value) != widen(value);
  } else {
    return false;
  }
}

}  // namespace mlx_like::scalar

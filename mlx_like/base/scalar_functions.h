// What each op of elementwise.def does to one element. The host compiler and NVRTC both compile
// it, so the backends agree. Every input has a defined result: integers wrap, and half types
// compute in float and round once.
#pragma once

#include "mlx_like/base/scalar_complex.h"
#include "mlx_like/base/scalar_math.h"
#include "mlx_like/base/scalar_traits.h"

namespace mlx_like::scalar {

// Conversions

/// Truncates and saturates, and NaN gives 0. As in MLX, a value that is negative, or is bound for
/// fewer than 32 bits, first becomes a wide signed integer and then wraps.
template <class Integer, class Float>
inline Integer to_integer(Float x) {
  if constexpr (sizeof(Integer) < 4) {
    return static_cast<Integer>(to_integer<int32_t>(x));
  } else {
    if constexpr (!kIsSigned<Integer>) {
      if (x < 0) return static_cast<Integer>(to_integer<int64_t>(x));
    }
    constexpr Float kEnd = 2 * static_cast<Float>((highest<Integer>() >> 1) + 1);
    const auto inside = static_cast<Integer>(math::fabs(x) < kEnd ? x : 0);
    return x >= kEnd ? highest<Integer>() : (x <= -kEnd ? lowest<Integer>() : inside);
  }
}

/// A complex number keeps its real part, but is true if either part is not zero.
template <class To, class From>
inline To cast(From x) {
  if constexpr (kSame<To, From>) {
    return x;
  } else if constexpr (kIsHalf<From>) {
    return cast<To>(widen(x));
  } else if constexpr (kIsComplex<From>) {
    return kIsBool<To> ? cast<To>(x != From(0)) : cast<To>(x.real());
  } else if constexpr (kIsComplex<To>) {
    return To(static_cast<float>(x));
  } else if constexpr (kIsFloating<From> && kIsInteger<To>) {
    return to_integer<To>(x);
  } else {
    return static_cast<To>(x);
  }
}

/// Any byte but zero becomes a proper `true`.
template <class To, class From>
inline To bitcast(From x) {
  if constexpr (kIsBool<To>) {
    return x != 0;
  } else {
    return __builtin_bit_cast(To, x);
  }
}

/// `a` if the condition holds, or else `b`.
template <class T>
inline T select(bool condition, T a, T b) {
  return condition ? a : b;
}

// Comparisons. Complex numbers are ordered by real part, then by imaginary part.

/// a = b.
template <class T>
inline bool equal(T a, T b) {
  return widen(a) == widen(b);
}

/// a ≠ b, which holds for NaN.
template <class T>
inline bool not_equal(T a, T b) {
  return widen(a) != widen(b);
}

/// a < b.
template <class T>
inline bool less(T a, T b) {
  if constexpr (kIsComplex<T>) {
    return a.real() < b.real() || (a.real() == b.real() && a.imag() < b.imag());
  } else {
    return widen(a) < widen(b);
  }
}

/// a ≤ b.
template <class T>
inline bool less_equal(T a, T b) {
  if constexpr (kIsComplex<T>) {
    return a.real() < b.real() || (a.real() == b.real() && a.imag() <= b.imag());
  } else {
    return widen(a) <= widen(b);
  }
}

/// The larger, or NaN if either is.
template <class T>
inline T maximum(T a, T b) {
  if (kIsComplex<T> && is_nan(b)) return b;
  return (scalar::less(b, a) | is_nan(a)) ? a : b;
}

/// The smaller, or NaN if either is.
template <class T>
inline T minimum(T a, T b) {
  if (kIsComplex<T> && is_nan(b)) return b;
  return (scalar::less(a, b) | is_nan(a)) ? a : b;
}

// Bits

/// Every bit flipped, or the negation of a bool.
template <class T>
inline T bitwise_invert(T a) {
  if constexpr (kIsBool<T>) {
    return !a;
  } else {
    return static_cast<T>(~a);
  }
}

/// The bits that both have.
template <class T>
inline T bitwise_and(T a, T b) {
  return static_cast<T>(a & b);
}

/// The bits that either has.
template <class T>
inline T bitwise_or(T a, T b) {
  return static_cast<T>(a | b);
}

/// The bits in which they differ.
template <class T>
inline T bitwise_xor(T a, T b) {
  return static_cast<T>(a ^ b);
}

// A count that is negative, or not below the width, shifts every bit out.

/// `a` shifted left by `b` bits.
template <class T>
inline T left_shift(T a, T b) {
  const auto count = wrapping(b);
  return static_cast<T>(count < kBits<T> ? wrapping(a) << count : 0);
}

/// `a` shifted right by `b` bits. A signed integer keeps its sign.
template <class T>
inline T right_shift(T a, T b) {
  const auto count = wrapping(b);
  if constexpr (kIsSigned<T>) {
    return static_cast<T>(a >> (count < kBits<T> ? count : kBits<T> - 1));
  } else {
    return static_cast<T>(count < kBits<T> ? a >> count : 0);
  }
}

/// Threefry-2x32-20. Each argument, and the result, holds two 32-bit words.
template <class T>
inline T threefry(T key, T counter) {
  const auto key0 = static_cast<uint32_t>(key);
  const auto key1 = static_cast<uint32_t>(key >> 32);
  const uint32_t key2 = key0 ^ key1 ^ 0x1BD11BDA;
  uint32_t x0 = static_cast<uint32_t>(counter) + key0;
  uint32_t x1 = static_cast<uint32_t>(counter >> 32) + key1;
  const auto mix = [&](int rotation) {
    x0 += x1;
    x1 = ((x1 << rotation) | (x1 >> (32 - rotation))) ^ x0;
  };
  const auto four_rounds = [&](uint32_t number, uint32_t first_key, uint32_t second_key) {
    const bool odd = number % 2 != 0;
    mix(odd ? 13 : 17);
    mix(odd ? 15 : 29);
    mix(odd ? 26 : 16);
    mix(odd ? 6 : 24);
    x0 += first_key;
    x1 += second_key + number;
  };
  four_rounds(1, key1, key2);
  four_rounds(2, key2, key0);
  four_rounds(3, key0, key1);
  four_rounds(4, key1, key2);
  four_rounds(5, key2, key0);
  return (static_cast<T>(x1) << 32) | x0;
}

// Arithmetic. On bool, `add` is "or", `subtract` is "xor" and `multiply` is "and".

/// a + b.
template <class T>
inline T add(T a, T b) {
  if constexpr (kIsComplex<T>) {
    return {a.real() + b.real(), a.imag() + b.imag()};
  } else if constexpr (kIsFloating<T>) {
    return widen(a) + widen(b);
  } else {
    return static_cast<T>(wrapping(a) + wrapping(b));
  }
}

/// a − b.
template <class T>
inline T subtract(T a, T b) {
  if constexpr (kIsComplex<T>) {
    return {a.real() - b.real(), a.imag() - b.imag()};
  } else if constexpr (kIsFloating<T>) {
    return widen(a) - widen(b);
  } else {
    return static_cast<T>(wrapping(a) - wrapping(b));
  }
}

/// a × b.
template <class T>
inline T multiply(T a, T b) {
  if constexpr (kIsComplex<T>) {
    return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
  } else if constexpr (kIsFloating<T>) {
    return widen(a) * widen(b);
  } else if constexpr (kIsBool<T>) {
    return a & b;
  } else {
    return static_cast<T>(wrapping(a) * wrapping(b));
  }
}

/// a / b, of inexact numbers.
template <class T>
inline T divide(T a, T b) {
  if constexpr (kIsComplex<T>) {
    return complex::narrow(complex::divide(complex::widen(a), complex::widen(b)));
  } else {
    return widen(a) / widen(b);
  }
}

/// −a.
template <class T>
inline T negative(T a) {
  if constexpr (kIsComplex<T>) {
    return {-a.real(), -a.imag()};
  } else if constexpr (kIsFloating<T>) {
    return -widen(a);
  } else {
    return scalar::subtract(T{0}, a);
  }
}

/// The magnitude, which is real.
template <class T>
inline Choose<kIsComplex<T>, float, T> abs(T a) {
  if constexpr (kIsComplex<T>) {
    return static_cast<float>(complex::abs(complex::widen(a)));
  } else if constexpr (kIsFloating<T>) {
    return math::fabs(widen(a));
  } else {
    return scalar::less(a, T{0}) ? scalar::negative(a) : a;
  }
}

/// NaN stays NaN, and a complex number keeps its direction.
template <class T>
inline T sign(T a) {
  if constexpr (kIsComplex<T>) {
    return complex::narrow(complex::sign(complex::widen(a)));
  } else {
    using W = Widened<T>;
    const W x = a;
    const W rest = is_nan(x) ? x : W{0};
    return x > 0 ? W{1} : (scalar::less(x, W{0}) ? static_cast<W>(-1) : rest);
  }
}

// Integer division rounds down, as Python's does. Dividing by zero gives 0 and leaves 0.

/// The floor of a / b.
template <class T>
inline T floor_divide(T a, T b) {
  if constexpr (kIsFloating<T>) {
    return math::floored_quotient(widen(a), widen(b));
  } else if constexpr (kIsSigned<T>) {
    if (b == 0 || b == -1) return scalar::multiply(a, b);  // the lowest value / -1 would trap
    return static_cast<T>(a / b - (a % b != 0 && (a < 0) != (b < 0)));
  } else {
    return static_cast<T>(b == 0 ? 0 : a / b);
  }
}

/// What `floor_divide` leaves. It has the divisor's sign.
template <class T>
inline T remainder(T a, T b) {
  if constexpr (kIsFloating<T>) {
    return math::floored_remainder(widen(a), widen(b));
  } else {
    if (b == 0) return 0;
    return scalar::subtract(a, scalar::multiply(scalar::floor_divide(a, b), b));
  }
}

/// A negative power of an integer is truncated: it is 0 unless the base is 1 or −1.
template <class T>
inline T power(T a, T b) {
  if constexpr (kIsComplex<T>) {
    return complex::narrow(complex::pow(complex::widen(a), complex::widen(b)));
  } else if constexpr (kIsFloating<T>) {
    return math::pow(widen(a), widen(b));
  } else {
    if (scalar::less(b, T{0}) && scalar::abs(a) != 1) return 0;
    T result = 1;
    for (auto bits = wrapping(b); bits != 0; bits >>= 1) {
      if ((bits & 1) != 0) result = scalar::multiply(result, a);
      a = scalar::multiply(a, a);
    }
    return result;
  }
}

/// Halves go to the even neighbour.
template <class T>
inline T round(T a) {
  if constexpr (kIsComplex<T>) {
    return {math::rint(a.real()), math::rint(a.imag())};
  } else {
    return math::rint(widen(a));
  }
}

/// The real part.
template <class T>
inline float real(T a) {
  return a.real();
}

/// The imaginary part.
template <class T>
inline float imag(T a) {
  return a.imag();
}

/// The complex conjugate.
template <class T>
inline T conjugate(T a) {
  return {a.real(), -a.imag()};
}

/// log(e^a + e^b).
template <class T>
inline T logaddexp(T a, T b) {
  return math::logaddexp(widen(a), widen(b));
}

/// The angle of the point (b, a).
template <class T>
inline T arctan2(T a, T b) {
  return math::atan2(widen(a), widen(b));
}

// The rest only choose between scalar_math.h and scalar_complex.h.

#define MLX_LIKE_FLOATING(name)  \
  template <class T>             \
  inline T name(T a) {           \
    return math::name(widen(a)); \
  }

#define MLX_LIKE_INEXACT(name, function)                            \
  template <class T>                                                \
  inline T name(T a) {                                              \
    if constexpr (kIsComplex<T>) {                                  \
      return complex::narrow(complex::function(complex::widen(a))); \
    } else {                                                        \
      return math::function(widen(a));                              \
    }                                                               \
  }

/// Each is the op of its name, on one element.
MLX_LIKE_FLOATING(floor)
MLX_LIKE_FLOATING(ceil)
MLX_LIKE_FLOATING(trunc)
MLX_LIKE_FLOATING(expm1)
MLX_LIKE_FLOATING(sigmoid)
MLX_LIKE_FLOATING(erf)
MLX_LIKE_FLOATING(erfc)
MLX_LIKE_FLOATING(erfinv)
MLX_LIKE_INEXACT(sqrt, sqrt)
MLX_LIKE_INEXACT(rsqrt, rsqrt)
MLX_LIKE_INEXACT(exp, exp)
MLX_LIKE_INEXACT(log, log)
MLX_LIKE_INEXACT(log2, log2)
MLX_LIKE_INEXACT(log10, log10)
MLX_LIKE_INEXACT(log1p, log1p)
MLX_LIKE_INEXACT(sin, sin)
MLX_LIKE_INEXACT(cos, cos)
MLX_LIKE_INEXACT(tan, tan)
MLX_LIKE_INEXACT(sinh, sinh)
MLX_LIKE_INEXACT(cosh, cosh)
MLX_LIKE_INEXACT(tanh, tanh)
MLX_LIKE_INEXACT(arcsin, asin)
MLX_LIKE_INEXACT(arccos, acos)
MLX_LIKE_INEXACT(arctan, atan)
MLX_LIKE_INEXACT(arcsinh, asinh)
MLX_LIKE_INEXACT(arccosh, acosh)
MLX_LIKE_INEXACT(arctanh, atanh)

#undef MLX_LIKE_INEXACT
#undef MLX_LIKE_FLOATING

/// The position that an index names on an axis, or −1 if there is none. A negative index counts
/// from the end.
template <class T>
inline int64_t checked_index(T index, int64_t extent) {
  auto position = static_cast<int64_t>(+index);
  if (kIsSigned<T> && position < 0) position += extent;
  return static_cast<uint64_t>(position) < static_cast<uint64_t>(extent) ? position : -1;
}

}  // namespace mlx_like::scalar

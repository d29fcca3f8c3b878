// Real functions of float and double: CUDA's on the GPU, and libm's or our own on the host.
#pragma once

#include "mlx_like/base/scalar_traits.h"

#ifdef __CUDACC_RTC__
#define MLX_LIKE_LIBM(name) ::name
#define MLX_LIKE_HOT(name) ::name##f
#else
#include "mlx_like/base/scalar_approximations.h"
#define MLX_LIKE_LIBM(name) __builtin_##name
#define MLX_LIKE_HOT(name) approximate::name
#endif

namespace mlx_like::scalar::math {

#define MLX_LIKE_FUNCTION(name, for_float)    \
  template <class T, class... Rest>           \
  inline T name(T x, Rest... rest) {          \
    if constexpr (kSame<T, float>) {          \
      return for_float(x, rest...);           \
    } else {                                  \
      return MLX_LIKE_LIBM(name)(x, rest...); \
    }                                         \
  }
#define MLX_LIKE_PLAIN_FUNCTION(name) MLX_LIKE_FUNCTION(name, MLX_LIKE_LIBM(name##f))
#define MLX_LIKE_HOT_FUNCTION(name) MLX_LIKE_FUNCTION(name, MLX_LIKE_HOT(name))

/// Each is C's function of its name, in the type of its first argument.
MLX_LIKE_PLAIN_FUNCTION(fabs)
MLX_LIKE_PLAIN_FUNCTION(copysign)
MLX_LIKE_PLAIN_FUNCTION(floor)
MLX_LIKE_PLAIN_FUNCTION(ceil)
MLX_LIKE_PLAIN_FUNCTION(trunc)
MLX_LIKE_PLAIN_FUNCTION(rint)
MLX_LIKE_PLAIN_FUNCTION(fmod)
MLX_LIKE_PLAIN_FUNCTION(sqrt)
MLX_LIKE_PLAIN_FUNCTION(tan)
MLX_LIKE_PLAIN_FUNCTION(sinh)
MLX_LIKE_PLAIN_FUNCTION(cosh)
MLX_LIKE_PLAIN_FUNCTION(asin)
MLX_LIKE_PLAIN_FUNCTION(acos)
MLX_LIKE_PLAIN_FUNCTION(atan)
MLX_LIKE_PLAIN_FUNCTION(atan2)
MLX_LIKE_PLAIN_FUNCTION(asinh)
MLX_LIKE_PLAIN_FUNCTION(acosh)
MLX_LIKE_PLAIN_FUNCTION(atanh)
MLX_LIKE_HOT_FUNCTION(exp)
MLX_LIKE_HOT_FUNCTION(expm1)
MLX_LIKE_HOT_FUNCTION(log)
MLX_LIKE_HOT_FUNCTION(log2)
MLX_LIKE_HOT_FUNCTION(log10)
MLX_LIKE_HOT_FUNCTION(log1p)
MLX_LIKE_HOT_FUNCTION(pow)
MLX_LIKE_HOT_FUNCTION(sin)
MLX_LIKE_HOT_FUNCTION(cos)
MLX_LIKE_HOT_FUNCTION(tanh)
MLX_LIKE_HOT_FUNCTION(erf)
MLX_LIKE_HOT_FUNCTION(erfc)

#ifdef __CUDACC_RTC__
MLX_LIKE_PLAIN_FUNCTION(rsqrt)
MLX_LIKE_PLAIN_FUNCTION(erfinv)
#else
template <class T>
inline T rsqrt(T x) {
  return 1 / sqrt(x);
}

inline float erfinv(float x) { return approximate::erfinv(x); }

/// Newton's method from a guess within 11%. In the tail it works on log(erfc), which is tamer.
inline double erfinv(double x) {
  constexpr double kHalfRootPi = 0.886226925452758;
  const double a = fabs(x);
  if (!(a < 1)) return a == 1 ? x * kInfinity : kNan;
  double y = kHalfRootPi * sqrt(-log1p(-a * a));
  for (int step = 0; step < 5; ++step) {
    const double inverse_slope = kHalfRootPi * exp(y * y);
    if (a < 0.5) {
      y += (a - erf(y)) * inverse_slope;
    } else {
      const double tail = erfc(y);
      y += log(tail / (1 - a)) * tail * inverse_slope;
    }
  }
  return copysign(y, x);
}
#endif

#undef MLX_LIKE_HOT_FUNCTION
#undef MLX_LIKE_PLAIN_FUNCTION
#undef MLX_LIKE_FUNCTION
#undef MLX_LIKE_HOT
#undef MLX_LIKE_LIBM

/// log(2) and log(10).
inline constexpr double kLn2 = 0.6931471805599453;
inline constexpr double kLn10 = 2.302585092994046;

/// 1 / (1 + e^−x), with no overflow.
template <class T>
inline T sigmoid(T x) {
  const T small = exp(-fabs(x));
  return (x < 0 ? small : 1) / (1 + small);
}

/// log(e^a + e^b), with no overflow.
template <class T>
inline T logaddexp(T a, T b) {
  const T excess = log1p(exp(-fabs(a - b)));
  // Equal infinities have no difference.
  return (a > b ? a : b) + (a == b ? static_cast<T>(kLn2) : excess);
}

/// What is left by a division that rounds down. It has the divisor's sign.
template <class T>
inline T floored_remainder(T a, T b) {
  const T rest = fmod(a, b);
  if (rest == 0) return copysign(rest, b);
  return (rest < 0) != (b < 0) ? rest + b : rest;
}

/// The floor of the exact quotient, which the floor of the rounded quotient may exceed.
template <class T>
inline T floored_quotient(T a, T b) {
  if (b == 0) return a / b;
  const T rest = fmod(a, b);
  const T whole = rint((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0) ? 1 : 0);
  return whole == 0 ? copysign(whole, a / b) : whole;
}

}  // namespace mlx_like::scalar::math

// Functions of a complex number, on their principal branches. They work in double, where no square
// of a float overflows or vanishes, so the textbook formulas need no scaling.
#pragma once

#include "mlx_like/base/scalar_math.h"

namespace mlx_like::scalar::complex {

/// T is always double. As templates, these functions cost NVRTC nothing until they are used.
template <class T>
struct Number {
  T re;
  T im;
};
/// The type in which these functions work.
using Wide = Number<double>;

/// A complex64 in double.
template <class T>
Wide widen(T z) {
  return {z.real(), z.imag()};
}

/// The nearest complex64.
inline complex64_t narrow(Wide z) { return {static_cast<float>(z.re), static_cast<float>(z.im)}; }

/// Mirrors in the diagonal, which turns each hyperbolic odd function into its circular twin.
template <class T>
Number<T> mirror(Number<T> z) {
  return {z.im, z.re};
}

/// The product.
template <class T>
Number<T> multiply(Number<T> a, Number<T> b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

/// The length, which is infinite if either part is.
template <class T>
T abs(Number<T> z) {
  if (math::fabs(z.re) == kInfinity || math::fabs(z.im) == kInfinity) return kInfinity;
  return math::sqrt(z.re * z.re + z.im * z.im);
}

/// The quotient.
template <class T>
Number<T> divide(Number<T> a, Number<T> b) {
  const T norm = b.re * b.re + b.im * b.im;
  if (norm == 0) return {a.re / norm, a.im / norm};
  if (norm == kInfinity) return {a.re * 0, a.im * 0};
  return {(a.re * b.re + a.im * b.im) / norm, (a.im * b.re - a.re * b.im) / norm};
}

/// The direction, or zero for zero.
template <class T>
Number<T> sign(Number<T> z) {
  const T length = abs(z);
  return length == 0 ? z : Number<T>{z.re / length, z.im / length};
}

/// The root whose real part is not negative.
template <class T>
Number<T> sqrt(Number<T> z) {
  if (math::fabs(z.im) == kInfinity) return {kInfinity, z.im};
  const T larger = math::sqrt((abs(z) + math::fabs(z.re)) / 2);
  const T smaller = larger == 0 ? 0 : math::fabs(z.im) / (2 * larger);
  if (z.re >= 0) return {larger, math::copysign(smaller, z.im)};
  return {smaller, math::copysign(larger, z.im)};
}

/// One over `sqrt`.
template <class T>
Number<T> rsqrt(Number<T> z) {
  return divide({1, 0}, sqrt(z));
}

/// A product in which zero times infinity is zero, so that a real argument has a real result.
template <class T>
T scale(T factor, T large) {
  return factor == 0 ? factor : factor * large;
}

/// e^z.
template <class T>
Number<T> exp(Number<T> z) {
  const T length = math::exp(z.re);
  return {length * math::cos(z.im), scale(math::sin(z.im), length)};
}

/// The natural logarithm.
template <class T>
Number<T> log(Number<T> z) {
  return {math::log(abs(z)), math::atan2(z.im, z.re)};
}

/// The binary logarithm.
template <class T>
Number<T> log2(Number<T> z) {
  const Number<T> natural = log(z);
  return {natural.re / math::kLn2, natural.im / math::kLn2};
}

/// The decimal logarithm.
template <class T>
Number<T> log10(Number<T> z) {
  const Number<T> natural = log(z);
  return {natural.re / math::kLn10, natural.im / math::kLn10};
}

/// log(1 + z), accurate near zero.
template <class T>
Number<T> log1p(Number<T> z) {
  if (abs(z) > 0.5) return log<T>({1 + z.re, z.im});
  return {math::log1p(z.re * (2 + z.re) + z.im * z.im) / 2, math::atan2(z.im, 1 + z.re)};
}

/// The power. Anything to the power of zero is 1.
template <class T>
Number<T> pow(Number<T> base, Number<T> exponent) {
  if (exponent.re == 0 && exponent.im == 0) return {1, 0};
  if (base.re == 0 && base.im == 0) return exponent.re > 0 ? base : Number<T>{kNan, kNan};
  return exp(multiply(exponent, log(base)));
}

/// The hyperbolic sine.
template <class T>
Number<T> sinh(Number<T> z) {
  return {math::sinh(z.re) * math::cos(z.im), scale(math::sin(z.im), math::cosh(z.re))};
}

/// The hyperbolic cosine.
template <class T>
Number<T> cosh(Number<T> z) {
  return {math::cosh(z.re) * math::cos(z.im), scale(math::sin(z.im), math::sinh(z.re))};
}

/// The hyperbolic tangent.
template <class T>
Number<T> tanh(Number<T> z) {
  const T re = z.re < -100 ? -100 : (z.re > 100 ? 100 : z.re);  // flat from there on
  const T sinh_re = math::sinh(re);
  const T cos_im = math::cos(z.im);
  const T divisor = sinh_re * sinh_re + cos_im * cos_im;
  return {sinh_re * math::cosh(re) / divisor, math::sin(z.im) * cos_im / divisor};
}

// The next three are Kahan's forms, which respect the sign of a zero on a branch cut.

/// The inverse of `sin`.
template <class T>
Number<T> asin(Number<T> z) {
  const Number<T> below = sqrt<T>({1 - z.re, -z.im});
  const Number<T> above = sqrt<T>({1 + z.re, z.im});
  return {math::atan2(z.re, below.re * above.re - below.im * above.im),
          math::asinh(below.re * above.im - below.im * above.re)};
}

/// The inverse of `cos`.
template <class T>
Number<T> acos(Number<T> z) {
  const Number<T> below = sqrt<T>({1 - z.re, -z.im});
  const Number<T> above = sqrt<T>({1 + z.re, z.im});
  return {2 * math::atan2(below.re, above.re),
          math::asinh(above.re * below.im - above.im * below.re)};
}

/// The inverse of `cosh`.
template <class T>
Number<T> acosh(Number<T> z) {
  const Number<T> below = sqrt<T>({z.re - 1, z.im});
  const Number<T> above = sqrt<T>({z.re + 1, z.im});
  return {math::asinh(below.re * above.re + below.im * above.im),
          2 * math::atan2(below.im, above.re)};
}

/// The inverse of `tanh`.
template <class T>
Number<T> atanh(Number<T> z) {
  const T a = math::fabs(z.re);
  const T im_squared = z.im * z.im;
  return {math::copysign(math::log1p(4 * a / ((1 - a) * (1 - a) + im_squared)) / 4, z.re),
          math::atan2(2 * z.im, (1 - a) * (1 + a) - im_squared) / 2};
}

/// The cosine.
template <class T>
Number<T> cos(Number<T> z) {
  return cosh<T>({-z.im, z.re});
}

/// The sine.
template <class T>
Number<T> sin(Number<T> z) {
  return mirror(sinh(mirror(z)));
}

/// The tangent.
template <class T>
Number<T> tan(Number<T> z) {
  return mirror(tanh(mirror(z)));
}

/// The inverse of `tan`.
template <class T>
Number<T> atan(Number<T> z) {
  return mirror(atanh(mirror(z)));
}

/// The inverse of `sinh`.
template <class T>
Number<T> asinh(Number<T> z) {
  return mirror(asin(mirror(z)));
}

}  // namespace mlx_like::scalar::complex

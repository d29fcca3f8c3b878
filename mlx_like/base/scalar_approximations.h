// The host's forms of the hot float32 functions, within 4 ulp. They have no branch, table or fused
// multiply-add, so a loop over one vectorises, and gives the same bits at every vector width.
// The coefficients are minimax fits over the ranges that the comments give.
#pragma once

#include "mlx_like/base/scalar_traits.h"

namespace mlx_like::scalar::approximate {

/// A float's bits, and back.
using detail::bits_of;
using detail::float_from;

/// log(2) and its reciprocal.
inline constexpr double kLn2 = 0.6931471805599453;
inline constexpr double kLog2E = 1.4426950408889634;
/// log(2) in two parts. The first has so few bits that its product with an exponent is exact.
inline constexpr float kLn2High = 355.0f / 512;
inline constexpr float kLn2Low = static_cast<float>(kLn2 - kLn2High);

/// Adding one of these rounds a small number to an integer, which the sum's low bits then hold.
inline constexpr float kFloatRounder = 0x1.8p23f;
inline constexpr double kDoubleRounder = 0x1.8p52;

/// The coefficients start with the constant term.
template <class T, class... Rest>
inline T polynomial(T x, T first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return first;
  } else {
    return first + x * polynomial(x, rest...);
  }
}

/// `first ? a : b`. GCC carries a constant from the plain choice into the code that follows, and
/// then cannot always vectorise that.
inline float blend(bool first, float a, float b) {
  const uint32_t mask = -static_cast<uint32_t>(first);
  return float_from((bits_of(a) & mask) | (bits_of(b) & ~mask));
}

/// 2^exponent, which must be a normal float.
inline float power_of_two(int32_t exponent) {
  return float_from((static_cast<uint32_t>(exponent) + 127) << 23);
}

/// A positive number as 2^exponent × (1 + fraction), where 1 + fraction is within √2 of 1.
struct Split {
  int32_t exponent;
  float fraction;
};

/// exp(x) as a Split.
inline Split split_exp(float x) {
  const float rounded = x * static_cast<float>(kLog2E) + kFloatRounder;
  const float n = rounded - kFloatRounder;
  const float r = (x - n * kLn2High) - n * kLn2Low;  // |r| < 0.35
  const float tail =
      polynomial(r, 0.5f, 0.16666539f, 0.0416664109f, 0.00836715288f, 0.00139400503f);
  return {static_cast<int32_t>(bits_of(rounded) - bits_of(kFloatRounder)), r + r * r * tail};
}

/// A positive x as a Split.
inline Split split(float x) {
  const bool subnormal = x < 0x1p-126f;
  const uint32_t bits = bits_of(x * (subnormal ? 0x1p24f : 1.0f));
  const int32_t exponent = static_cast<int32_t>(bits - bits_of(0.70710678f)) >> 23;
  return {exponent - (subnormal ? 24 : 0),
          float_from(bits - (static_cast<uint32_t>(exponent) << 23)) - 1};
}

/// e^x.
inline float exp(float x) {
  // An underflow is slow on some CPUs, and masked softmax inputs would meet one all the time.
  const bool vanishes = x < -104;
  const auto [n, fraction] = split_exp(blend(vanishes, 0, blend(x > 89, 89, x)));
  // Neither factor is out of range, though 2^n may be.
  const float value = (1 + fraction) * power_of_two(n >> 1) * power_of_two(n - (n >> 1));
  return blend(vanishes, 0, value);
}

/// e^x − 1, accurate near zero.
inline float expm1(float x) {
  const auto [n, fraction] = split_exp(x < -20 ? -20 : (x > 89 ? 89 : x));
  const float half = power_of_two(n - 1);
  const float value = 2 * (half * fraction + (half - 0.5f));
  return __builtin_fabsf(x) < 0x1p-25f ? x : value;
}

/// The hyperbolic tangent.
inline float tanh(float x) {
  const float doubled = 2 * __builtin_fabsf(x);
  const auto [n, fraction] = split_exp(doubled > 20 ? 20 : doubled);
  const float scale = power_of_two(n);
  const float excess = scale * fraction + (scale - 1);
  return __builtin_copysignf(excess / (excess + 2), x);
}

/// log(1 + f) for a Split's fraction, from the series of 2 artanh(f / (2 + f)).
inline float log_of_fraction(float f) {
  const float s = f / (2 + f);
  const float z = s * s;
  return f - s * (f - z * polynomial(z, 2.0f / 3, 2.0f / 5, 2.0f / 7, 2.0f / 9));
}

/// A logarithm of x, given the value that is right if x is positive and finite.
inline float with_log_limits(float x, float value) {
  const float limit = x == 0 ? -kInfinity : (x < 0 ? kNan : x);
  return ((x > 0) & (x < kInfinity)) ? value : limit;
}

/// The natural logarithm of a positive, finite x.
inline float log_of_positive(float x) {
  const auto [exponent, fraction] = split(x);
  const auto n = static_cast<float>(exponent);
  return n * kLn2High + (log_of_fraction(fraction) + n * kLn2Low);
}

/// The natural logarithm.
inline float log(float x) { return with_log_limits(x, log_of_positive(x)); }

/// The binary logarithm.
inline float log2(float x) {
  const auto [exponent, fraction] = split(x);
  return with_log_limits(x, static_cast<float>(exponent + log_of_fraction(fraction) * kLog2E));
}

/// The decimal logarithm.
inline float log10(float x) {
  constexpr double kLog10E = 0.4342944819032518;
  const auto [exponent, fraction] = split(x);
  const double natural = exponent * kLn2 + log_of_fraction(fraction);
  return with_log_limits(x, static_cast<float>(natural * kLog10E));
}

/// log(1 + x), accurate near zero.
inline float log1p(float x) {
  const float sum = 1 + x;
  const float lost = (x - (sum - 1)) / sum;
  return __builtin_copysignf(with_log_limits(sum, log_of_positive(sum) + lost), x);
}

/// The error function.
inline float erf(float x) {
  const float a = __builtin_fabsf(x);
  // erf(a) / a − 1 on [0, 1], and log(erfc(a)) on [1, 4].
  const float near = polynomial(a * a, 0.128379166f, -0.376126289f, 0.112836182f, -0.026855126f,
                                0.00519073382f, -0.000803076138f, 7.92036808e-05f);
  const float far = polynomial((a > 4 ? 4 : a) - 1, -1.84960556f, -2.63896298f, -0.843168676f,
                               -0.0412792973f, 0.00948454533f, -0.00150614721f, 9.69771718e-05f);
  const auto [n, fraction] = split_exp(far);
  return __builtin_copysignf(a < 1 ? a + a * near : 1 - (1 + fraction) * power_of_two(n), x);
}

/// 1 − erf(x), accurate where that is tiny.
inline float erfc(float x) {
  const float magnitude = __builtin_fabsf(x);
  const float a = blend(magnitude > 10.1f, 10.1f, magnitude);
  // (1 + 2a) exp(a²) erfc(a) − 1 on [0, 10.1].
  const float excess = polynomial((a - 2) / (a + 2), 0.276978374f, -0.0927639902f, -0.166031078f,
                                  0.164055586f, -0.0542076863f, -0.0080618728f, 0.0086424239f,
                                  0.00132073404f, -0.00124077022f, -0.000409181783f);
  // The exponential would magnify what rounding takes from the square.
  const float high = float_from(bits_of(a) & 0xFFFFF000);
  const float low = a - high;
  const float lost = ((high * high - a * a) + 2 * high * low) + low * low;
  const float tail = (1 + (excess - lost * (1 + excess))) / (1 + 2 * a) * exp(-(a * a));
  return x < 0 ? 2 - tail : tail;
}

/// The inverse of `erf`.
inline float erfinv(float x) {
  const float w = -log((1 - x) * (1 + x));
  // erfinv(x) / x for w in [0, 5], and for w in [5, 16], where the floats below 1 end.
  const float near = polynomial(w - 2.5f, 1.50140941f, 0.24664028f, -0.00417766441f,
                                -0.00125275506f, 0.000218573579f, -4.94407732e-06f,
                                -3.52266147e-06f, 4.6011894e-07f, 2.8106232e-08f, -8.25101587e-09f);
  const float far = polynomial(__builtin_sqrtf(__builtin_fabsf(w)) - 3, 2.83297682f, 1.00167418f,
                               0.00944064092f, -0.00762256561f, 0.00573170744f, -0.00367415044f,
                               0.00136177661f, 0.000101961661f, -0.000206808181f);
  return x * (w < 5 ? near : (w == kInfinity ? w : far));
}

/// Whether `shifted_sin` can reduce this angle.
inline bool is_small_angle(float x) { return __builtin_fabsf(x) < 0x1p24f; }

/// sin(x + quarters × π/2) for a small angle.
inline float shifted_sin(float x, uint32_t quarters) {
  constexpr double kQuarterHigh = 0x1.921fb54p0;
  constexpr double kQuarterLow = 0x1.10b4611a62633p-30;
  const double rounded = x * 0.6366197723675814 + kDoubleRounder;
  const double n = rounded - kDoubleRounder;
  const auto r = static_cast<float>((x - n * kQuarterHigh) - n * kQuarterLow);  // |r| ≤ π/4
  const float z = r * r;
  const float sine = r + r * z * polynomial(z, -0.166666552f, 0.00833218824f, -0.00019517995f);
  const float cosine = polynomial(z, 1.0f, -0.5f, 0.0416666456f, -0.00138873013f, 2.4430663e-05f);
  quarters += static_cast<uint32_t>(__builtin_bit_cast(uint64_t, rounded));
  const float value = (quarters & 1) != 0 ? cosine : __builtin_copysignf(sine, r);
  return float_from(bits_of(value) ^ ((quarters & 2) << 30));
}

/// The sine and the cosine. Large angles go to libm.
inline float sin(float x) { return is_small_angle(x) ? shifted_sin(x, 0) : __builtin_sinf(x); }
inline float cos(float x) { return is_small_angle(x) ? shifted_sin(x, 1) : __builtin_cosf(x); }

/// x^y for x ≥ 0. Working in double makes a result exact whenever a float can hold it.
inline float positive_power(float x, float y) {
  const auto [exponent, fraction] = split(x);
  const double s = fraction / (2.0 + fraction);
  const double series =
      polynomial(s * s, 1.0, 1.0 / 3, 1.0 / 5, 1.0 / 7, 1.0 / 9, 1.0 / 11, 1.0 / 13);
  const float whole = with_log_limits(x, static_cast<float>(exponent));
  const double unbounded = y * (whole + 2 * kLog2E * s * series);
  const double t = unbounded < -200 ? -200 : (unbounded > 200 ? 200 : unbounded);
  const double rounded = t + kDoubleRounder;
  const double r = (t - (rounded - kDoubleRounder)) * kLn2;
  const auto scale =
      __builtin_bit_cast(double, (__builtin_bit_cast(uint64_t, rounded) + 1023) << 52);
  return static_cast<float>(scale * polynomial(r, 1.0, 1.0, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120,
                                               1.0 / 720, 1.0 / 5040, 1.0 / 40320, 1.0 / 362880));
}

/// x^y, with the special cases of C's `pow`.
inline float pow(float x, float y) {
  const float a = __builtin_fabsf(x);
  const bool whole = __builtin_truncf(y) == y;
  const bool odd = whole & (__builtin_truncf(y / 2) != y / 2);
  const float magnitude = positive_power(a, (a == 1) ? 0 : y);
  const float value = __builtin_copysignf(y == 0 ? 1 : magnitude, odd ? x : 1);
  return ((x < 0) & (a < kInfinity) & !whole) ? kNan : value;
}

}  // namespace mlx_like::scalar::approximate

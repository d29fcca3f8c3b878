// Metal's numeric_limits and its named constants.
#pragma once

#include "backend/cuda/kernels/metal/scalars.cuh"

namespace mlx_like::msl {
namespace metal {

template <class T>
struct numeric_limits;

template <internal::Integer T>
struct numeric_limits<T> {
  static constexpr bool is_integer = true;
  static constexpr bool is_signed = is_signed_v<T>;
  static constexpr bool has_infinity = false;
  static constexpr bool has_quiet_NaN = false;
  static constexpr int digits = is_same_v<T, bool> ? 1 : 8 * sizeof(T) - is_signed;

  static constexpr T max() { return T(~0UL >> (64 - digits)); }
  static constexpr T min() { return is_signed ? T(-1 - long(max())) : T(0); }
  static constexpr T lowest() { return min(); }
  static constexpr T epsilon() { return 0; }
  static constexpr T infinity() { return 0; }
  static constexpr T quiet_NaN() { return 0; }
};

template <internal::Floating T>
struct numeric_limits<T> {
  static constexpr bool is_integer = false;
  static constexpr bool is_signed = true;
  static constexpr bool has_infinity = true;
  static constexpr bool has_quiet_NaN = true;
  static constexpr int digits = is_same_v<T, half>     ? 11
                                : is_same_v<T, bfloat> ? 8
                                : sizeof(T) == 4       ? 24
                                                       : 53;

  static constexpr T max() { return of(kInfinity - 1); }
  static constexpr T min() { return of(kUnitOfExponent); }
  static constexpr T lowest() { return -max(); }
  static constexpr T denorm_min() { return of(1); }
  static constexpr T epsilon() { return T(1.0 / kUnitOfExponent); }
  static constexpr T infinity() { return of(kInfinity); }
  static constexpr T quiet_NaN() { return of(kInfinity | kUnitOfExponent / 2); }

 private:
  static constexpr ulong kUnitOfExponent = 1UL << (digits - 1);
  static constexpr ulong kInfinity = (1UL << (8 * sizeof(T) - 1)) - kUnitOfExponent;
  static constexpr T of(ulong bits) { return as_type<T>(make_unsigned_t<T>(bits)); }
};

}  // namespace metal

// These are macros in Metal too, so a header may test for them or define them again.
#define MAXFLOAT 0x1.fffffep127f
#define HUGE_VALF INFINITY
#define FLT_MAX MAXFLOAT
#define FLT_MIN 0x1p-126f
#define FLT_EPSILON 0x1p-23f
#define MAXHALF half(65504)
#define HUGE_VALH half(INFINITY)
#define HALF_MAX MAXHALF
#define HALF_MIN half(0x1p-14f)
#define HALF_EPSILON half(0x1p-10f)
#define MAXBFLOAT bfloat(0x1.fep127f)
#define HUGE_VALBF bfloat(INFINITY)
#define BFLT_MAX MAXBFLOAT
#define BFLT_MIN bfloat(0x1p-126f)
#define BFLT_EPSILON bfloat(0x1p-7f)

#define CHAR_BIT 8
#define CHAR_MAX 127
#define CHAR_MIN (-128)
#define UCHAR_MAX 255
#define SHRT_MAX 32767
#define SHRT_MIN (-32768)
#define USHRT_MAX 65535
#define INT_MAX 2147483647
#define INT_MIN (-INT_MAX - 1)
#define UINT_MAX 4294967295U
#define LONG_MAX 9223372036854775807L
#define LONG_MIN (-LONG_MAX - 1)
#define ULONG_MAX 18446744073709551615UL
#define INT32_MAX INT_MAX
#define INT32_MIN INT_MIN
#define UINT32_MAX UINT_MAX

#define MLX_LIKE_CONSTANT(name, value) \
  constexpr float name##_F = value;    \
  constexpr half name##_H = value;     \
  constexpr bfloat name##_BF = value;
MLX_LIKE_CONSTANT(M_E, 2.718281828459045f)
MLX_LIKE_CONSTANT(M_LOG2E, 1.442695040888963f)
MLX_LIKE_CONSTANT(M_LOG10E, 0.434294481903252f)
MLX_LIKE_CONSTANT(M_LN2, 0.693147180559945f)
MLX_LIKE_CONSTANT(M_LN10, 2.302585092994046f)
MLX_LIKE_CONSTANT(M_PI, 3.141592653589793f)
MLX_LIKE_CONSTANT(M_PI_2, 1.570796326794897f)
MLX_LIKE_CONSTANT(M_PI_4, 0.785398163397448f)
MLX_LIKE_CONSTANT(M_1_PI, 0.318309886183791f)
MLX_LIKE_CONSTANT(M_2_PI, 0.636619772367581f)
MLX_LIKE_CONSTANT(M_2_SQRTPI, 1.128379167095513f)
MLX_LIKE_CONSTANT(M_SQRT2, 1.414213562373095f)
MLX_LIKE_CONSTANT(M_SQRT1_2, 0.707106781186548f)
#undef MLX_LIKE_CONSTANT

}  // namespace mlx_like::msl

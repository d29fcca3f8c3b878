// The element types that C++ lacks. NVRTC compiles this header too, and has no standard library.
#pragma once

#ifdef __CUDACC_RTC__
using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned int;
using uint64_t = unsigned long long;
#else
#include <cstdint>
#endif

namespace mlx_like {
namespace detail {

constexpr uint32_t bits_of(float value) { return __builtin_bit_cast(uint32_t, value); }
constexpr float float_from(uint32_t bits) { return __builtin_bit_cast(float, bits); }

/// Rounds to odd, after which rounding to a half type gives what one direct rounding would.
inline float sticky_float(double value) {
  const float nearest = static_cast<float>(value);
  const double back = nearest;
  const bool overshot = value < 0 ? back < value : back > value;
  return float_from((bits_of(nearest) - overshot) | static_cast<uint32_t>(back != value));
}

template <class Integer>
float sticky_float(Integer value) {
  if constexpr (sizeof(Integer) <= 2) {
    return static_cast<float>(value);
  } else {
    if constexpr (sizeof(Integer) == 8) {
      constexpr Integer kLost = 0x7FF;  // what a double may have no room for
      const auto top = value >> 53;
      if (top != 0 && top + 1 != 0) value = (value | ((value & kLost) + kLost)) & ~kLost;
    }
    return sticky_float(static_cast<double>(value));
  }
}

template <class T>
concept Integral = requires(T value) {
  value << 1;
};

// The host's conversions have no branches, so that loops over them vectorise.

inline uint16_t to_float16_bits(float value) {
#ifdef __CUDACC_RTC__
  uint16_t bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
#else
  const uint32_t magnitude = bits_of(value) & 0x7FFFFFFF;
  // The last place of 0.5f is worth the smallest float16, so this sum rounds a subnormal.
  const uint32_t subnormal = bits_of(float_from(magnitude) + 0.5f) - bits_of(0.5f);
  const uint32_t normal = (magnitude - (112U << 23) + 0xFFF + ((magnitude >> 13) & 1)) >> 13;
  uint32_t bits = magnitude < bits_of(0x1p-14f) ? subnormal : normal;
  bits = magnitude >= bits_of(0x1p16f) ? 0x7C00 : bits;
  bits = magnitude > 0x7F800000 ? 0x7E00 : bits;
  return static_cast<uint16_t>(bits | ((bits_of(value) >> 16) & 0x8000));
#endif
}

inline float from_float16_bits(uint16_t bits) {
#ifdef __CUDACC_RTC__
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
#else
  const uint32_t magnitude = bits & 0x7FFFU;
  const uint32_t subnormal = bits_of(float_from(bits_of(0.5f) + magnitude) - 0.5f);
  const uint32_t normal = (magnitude << 13) + (magnitude >= 0x7C00 ? 224U << 23 : 112U << 23);
  return float_from((magnitude < 0x400 ? subnormal : normal) | ((bits & 0x8000U) << 16));
#endif
}

inline uint16_t to_bfloat16_bits(float value) {
#ifdef __CUDACC_RTC__
  uint16_t bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
#else
  const uint32_t bits = bits_of(value);
  const uint32_t rounded = bits + 0x7FFF + ((bits >> 16) & 1);
  return static_cast<uint16_t>((value != value ? bits | 0x400000 : rounded) >> 16);
#endif
}

}  // namespace detail

/// IEEE binary16. Numbers convert to it by rounding to nearest even; arithmetic happens in float.
struct float16_t {
  /// Uninitialised, or else the nearest value, rounded once.
  float16_t() = default;
  float16_t(float value) : bits(detail::to_float16_bits(value)) {}
  float16_t(double value) : float16_t(detail::sticky_float(value)) {}
  template <detail::Integral Integer>
  float16_t(Integer value) : float16_t(detail::sticky_float(value)) {}

  /// Exact.
  operator float() const { return detail::from_float16_bits(bits); }

  uint16_t bits;
};

/// The upper half of a float. It converts as float16_t does.
struct bfloat16_t {
  /// Uninitialised, or else the nearest value, rounded once.
  bfloat16_t() = default;
  bfloat16_t(float value) : bits(detail::to_bfloat16_bits(value)) {}
  bfloat16_t(double value) : bfloat16_t(detail::sticky_float(value)) {}
  template <detail::Integral Integer>
  bfloat16_t(Integer value) : bfloat16_t(detail::sticky_float(value)) {}

  /// Exact.
  operator float() const { return detail::float_from(uint32_t{bits} << 16); }

  uint16_t bits;
};

/// Two floats, laid out as std::complex<float>. Convert it to that for arithmetic.
class alignas(8) complex64_t {
 public:
  /// Uninitialised, or else from its parts.
  complex64_t() = default;
  constexpr complex64_t(float real, float imag = 0) : real_(real), imag_(imag) {}

  /// The parts.
  constexpr float real() const { return real_; }
  constexpr float imag() const { return imag_; }

  /// Compares both parts as floats.
  friend constexpr bool operator==(complex64_t a, complex64_t b) {
    return a.real_ == b.real_ && a.imag_ == b.imag_;
  }

 private:
  float real_;
  float imag_;
};

}  // namespace mlx_like

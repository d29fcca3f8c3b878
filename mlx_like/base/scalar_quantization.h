// How weights are stored, and what their codes mean. NVRTC compiles this header too.
#pragma once

#include "mlx_like/base/numeric_types.h"

namespace mlx_like {

/// What a stored weight means.
enum class Encoding : uint8_t {
  /// The weights themselves.
  dense,
  /// scale · code + bias.
  affine,
  /// An e2m1 number times an e8m0 scale.
  mxfp4,
  /// An e4m3 number times an e8m0 scale.
  mxfp8,
  /// An e2m1 number times an e4m3 scale.
  nvfp4,
};

/// Codes are packed with no gap, low bits first. Each group of them has a scale.
struct WeightFormat {
  /// Whether there are no codes and no scales.
  constexpr bool is_dense() const { return encoding == Encoding::dense; }
  /// Whether each group has a bias as well.
  constexpr bool has_biases() const { return encoding == Encoding::affine; }

  Encoding encoding = Encoding::dense;
  uint8_t bits = 0;
  uint8_t group_size = 0;
};

namespace scalar {

// A small float's bits, put into a float16, give its value but for the exponent's bias.

/// The value of the low four bits.
inline float from_e2m1(uint32_t code) {
  const auto bits = static_cast<uint16_t>((code & 7) << 9 | (code & 8) << 12);
  return detail::from_float16_bits(bits) * 0x1p14f;
}

/// The value of the low eight bits.
inline float from_e4m3(uint32_t code) {
  const auto bits = static_cast<uint16_t>((code & 127) << 7 | (code & 128) << 8);
  return detail::from_float16_bits((code & 127) == 127 ? 0x7E00 : bits) * 0x1p8f;
}

/// 2 to the power of (code − 127), or NaN for 255.
inline float from_e8m0(uint32_t code) {
  return detail::float_from(code << 23 | (code == 0 || code == 255 ? 1U << 22 : 0));
}

/// The scale of a group of small floats.
inline float scale_from(Encoding encoding, uint32_t code) {
  return encoding == Encoding::nvfp4 ? from_e4m3(code) : from_e8m0(code);
}

}  // namespace scalar
}  // namespace mlx_like

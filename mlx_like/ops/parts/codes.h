// What the quantization ops are made of: formats, the packing of codes, and small floats.
#pragma once

#include <optional>
#include <string_view>

#include "mlx_like/array/array.h"
#include "mlx_like/base/scalar_quantization.h"

namespace mlx_like::codes {

/// A global scale of nvfp4 is the magnitude that its largest code and largest scale stand for.
inline constexpr double kLargestNvfp4 = 6 * 448;

/// Fills in the mode's defaults.
WeightFormat checked_format(std::string_view op, std::string_view mode,
                            std::optional<int> group_size, std::optional<int> bits);

/// Throws unless these arrays are what `quantize` gives for this format.
void check_quantized(std::string_view op, const array& w, const array& scales,
                     const std::optional<array>& biases, WeightFormat format);

/// Throws unless a global scale is absent, or is of this shape and goes with the format.
void check_global_scale(std::string_view op, const std::optional<array>& scale, const Shape& shape,
                        WeightFormat format);

void check_floating(std::string_view op, std::string_view name, Dtype dtype);

/// From uint32 codes along the last axis to the words that hold them.
array pack(const array& codes, int bits, Stream s);

/// The weights that packed words stand for, as one call between views. The scales are codes unless
/// there are biases. `factor` multiplies scales that are codes.
array unpack(const array& w, const array& scales, const std::optional<array>& biases,
             const std::optional<array>& factor, WeightFormat format, Dtype dtype, Stream s);

/// A float with a sign, subnormals and no infinity.
struct SmallFloat {
  int exponent_bits;
  int mantissa_bits;
  float largest;
};
inline constexpr SmallFloat kE2m1{2, 1, 6};
inline constexpr SmallFloat kE4m3{4, 3, 448};

inline SmallFloat element_of(WeightFormat format) { return format.bits == 4 ? kE2m1 : kE4m3; }

/// From float32 to the uint32 code of the nearest value; a tie goes to the even code.
array encode(const array& x, SmallFloat kind, Stream s);
/// From unsigned codes to float32.
array decode(const array& codes, SmallFloat kind, Stream s);

/// From float32 to the uint32 code of a group's scale. An e8m0 scale is rounded up.
array encode_scales(const array& scales, Encoding encoding, Stream s);
array decode_scales(const array& codes, Encoding encoding, Stream s);

}  // namespace mlx_like::codes

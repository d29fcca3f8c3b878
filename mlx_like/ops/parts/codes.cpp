#include "mlx_like/ops/parts/codes.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "mlx_like/ops/elementwise.h"
#include "mlx_like/ops/logic.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/views.h"

namespace mlx_like::codes {
namespace {

using nodes::input;
using nodes::number;

struct Mode {
  std::string_view name;
  WeightFormat format;
};
constexpr Mode kModes[] = {{"affine", {Encoding::affine, 4, 64}},
                           {"mxfp4", {Encoding::mxfp4, 4, 32}},
                           {"mxfp8", {Encoding::mxfp8, 8, 32}},
                           {"nvfp4", {Encoding::nvfp4, 4, 16}}};

array word(int64_t value) { return nodes::literal(static_cast<uint32_t>(value), uint32); }

array low_bits(const array& a, int count, Stream s) {
  return bitwise_and(a, word((int64_t{1} << count) - 1), s);
}

/// A run is the fewest whole words that hold whole codes.
int words_in_run(int bits) { return bits / std::gcd(bits, 32); }
int codes_in_run(int bits) { return 32 / std::gcd(bits, 32); }

/// a · 2^(up − down), rounded down. The count that wraps around is too large, which gives zero.
array shifted(const array& a, const array& up, const array& down, Stream s) {
  return bitwise_or(left_shift(a, subtract(up, down, s), s),
                    right_shift(a, subtract(down, up, s), s), s);
}

/// Inputs: (the positions in a run, scales, the biases or the factor, each word of the runs).
/// Attributes: the encoding, the bits and the group size. The result is (…, group, run, position).
/// plan/lower/packed_keys.cpp knows this call, and the views that `unpack` puts around it.
NodeRef unpack_body(const Node& call) {
  const Stream s = call.stream;
  const auto encoding = static_cast<Encoding>(call.attributes[0]);
  const auto bits = static_cast<int>(call.attributes[1]);
  const array starts = multiply(input(call, 0), word(bits), s);
  array codes = right_shift(input(call, 3), starts, s);
  for (int64_t i = 1; i < words_in_run(bits); ++i) {
    codes = bitwise_or(codes, shifted(input(call, 3 + i), word(32 * i), starts, s), s);
  }
  codes = low_bits(codes, bits, s);

  const array scales = expand_dims(input(call, 1), {-2, -1}, s);
  if (encoding == Encoding::affine) {
    const Dtype dtype = promote_types(scales.dtype(), input(call, 2).dtype());
    const array steps = multiply(astype(codes, dtype, s), scales, s);
    return astype(add(steps, expand_dims(input(call, 2), {-2, -1}, s), s), call.dtype, s).node();
  }
  const array factors = multiply(decode_scales(scales, encoding, s), input(call, 2), s);
  return astype(multiply(decode(codes, bits == 4 ? kE2m1 : kE4m3, s), factors, s), call.dtype, s)
      .node();
}

constexpr Primitive kDequantize{"dequantize", Primitive::Kind::call, unpack_body};

int bias_of(SmallFloat kind) { return (1 << (kind.exponent_bits - 1)) - 1; }
int magnitude_bits(SmallFloat kind) { return kind.exponent_bits + kind.mantissa_bits; }

}  // namespace

WeightFormat checked_format(std::string_view op, std::string_view mode,
                            std::optional<int> group_size, std::optional<int> bits) {
  const Mode* found = std::ranges::find(kModes, mode, &Mode::name);
  if (found == std::end(kModes)) {
    fail(op, "The mode is '", mode, "', but must be 'affine', 'mxfp4', 'mxfp8' or 'nvfp4'.");
  }
  const WeightFormat usual = found->format;
  const int size = group_size.value_or(usual.group_size);
  const int width = bits.value_or(usual.bits);
  if (usual.encoding != Encoding::affine && (size != usual.group_size || width != usual.bits)) {
    fail(op, "Mode '", mode, "' has groups of ", int{usual.group_size}, " and ", int{usual.bits},
         " bits, not ", size, " and ", width, ". Leave out group_size and bits.");
  }
  if (size != usual.group_size && size != 32 && size != 128) {
    fail(op, "The group size is ", size, ", but must be 32, 64 or 128.");
  }
  if (width < 1 || width > 8 || width == 7) {
    fail(op, "There are ", width, " bits to a weight, but must be 1, 2, 3, 4, 5, 6 or 8.");
  }
  return {usual.encoding, static_cast<uint8_t>(width), static_cast<uint8_t>(size)};
}

void check_quantized(std::string_view op, const array& w, const array& scales,
                     const std::optional<array>& biases, WeightFormat format) {
  if (w.dtype() != uint32 || w.ndim() < 2) {
    fail(op, "Packed weights are uint32 with two axes or more, but these are ", w.dtype(),
         " of shape ", w.shape(), ". Make them with quantize.");
  }
  if (biases.has_value() != format.has_biases()) {
    fail(op, biases ? "Only the affine mode takes biases." : "The affine mode needs biases.");
  }
  if (biases) {
    check_floating(op, "scales and biases", promote_types(scales.dtype(), biases->dtype()));
    if (biases->shape() != scales.shape()) {
      fail(op, "Scales ", scales.shape(), " and biases ", biases->shape(), " need one shape.");
    }
  } else if (scales.dtype() != uint8) {
    fail(op, "The scales are ", scales.dtype(), ", but this mode's are uint8.");
  }
  const int64_t words = format.group_size * format.bits / 32;
  const Shape& shape = w.shape();
  if (scales.ndim() != w.ndim() || scales.shape().back() * words != shape.back() ||
      !std::equal(shape.begin(), shape.end() - 1, scales.shape().begin())) {
    fail(op, "Weights ", shape, " and scales ", scales.shape(), " do not match at ",
         int{format.bits}, " bits in groups of ", int{format.group_size},
         ". Pass the group_size, bits and mode that they were made with.");
  }
}

void check_global_scale(std::string_view op, const std::optional<array>& scale, const Shape& shape,
                        WeightFormat format) {
  if (!scale) return;
  if (format.encoding != Encoding::nvfp4) fail(op, "Only mode 'nvfp4' takes a global scale.");
  if (scale->dtype() != float32 || (shape.empty() ? scale->size() != 1 : scale->shape() != shape)) {
    fail(op, "The global scale is ", scale->dtype(), " of shape ", scale->shape(),
         ", but must be float32 of shape ", shape, ".");
  }
}

void check_floating(std::string_view op, std::string_view name, Dtype dtype) {
  if (!is_floating(dtype)) {
    fail(op, "The dtype of the ", name, " is ", dtype, ", but must be real and floating.");
  }
}

array pack(const array& codes, int bits, Stream s) {
  const int count = codes_in_run(bits);
  const array runs = unflatten(codes, -1, {codes.shape(-1) / count, 1, count}, s);
  const array starts = multiply(nodes::iota(count, uint32, s), word(bits), s);
  const array words = multiply(nodes::iota(words_in_run(bits), uint32, s), word(32), s);
  const array parts = shifted(runs, starts, expand_dims(words, 1, s), s);
  const AxisMask last = nodes::axis_bit(parts.ndim() - 1);
  return flatten(nodes::reduce(Reduction::sum, parts, last, uint32, s), -3, -1, s);
}

array unpack(const array& w, const array& scales, const std::optional<array>& biases,
             const std::optional<array>& factor, WeightFormat format, Dtype dtype, Stream s) {
  const int words = words_in_run(format.bits);
  const int count = codes_in_run(format.bits);
  const array runs = unflatten(w, -1, {scales.shape(-1), format.group_size / count, words}, s);
  Inputs inputs = nodes::inputs_of(nodes::iota(count, uint32, s), scales,
                                   biases ? *biases : factor.value_or(number(1)));
  for (int i = 0; i < words; ++i) {
    inputs.push_back(nodes::slice_axis(runs, runs.ndim() - 1, i, i + 1, s).node());
  }
  Shape shape = runs.shape();
  shape.back() = count;
  const array values(
      make_node(kDequantize, std::move(shape), dtype, s, std::move(inputs),
                {static_cast<int64_t>(format.encoding), format.bits, format.group_size}));
  return flatten(values, -3, -1, s);
}

array encode(const array& x, SmallFloat kind, Stream s) {
  const int dropped = 23 - kind.mantissa_bits;
  const array magnitude = minimum(abs(x, s), number(kind.largest), s);
  const array bits = view(magnitude, uint32, s);
  const array is_odd = low_bits(right_shift(bits, word(dropped), s), 1, s);
  const int64_t rounding = (int64_t{1} << (dropped - 1)) - 1 - (int64_t{127 - bias_of(kind)} << 23);
  const array normal = right_shift(add(add(bits, word(rounding), s), is_odd, s), word(dropped), s);

  const double least_normal = std::ldexp(1, 1 - bias_of(kind));
  const array steps = multiply(magnitude, number((1 << kind.mantissa_bits) / least_normal), s);
  array code = where(less(magnitude, number(least_normal), s), astype(round(steps, s), uint32, s),
                     normal, s);
  code = where(isnan(x, s), word((1 << magnitude_bits(kind)) - 1), code, s);
  const array sign = right_shift(view(x, uint32, s), word(31), s);
  return bitwise_or(code, left_shift(sign, word(magnitude_bits(kind)), s), s);
}

/// See base/scalar_quantization.h.
array decode(const array& codes, SmallFloat kind, Stream s) {
  const int width = magnitude_bits(kind);
  const array magnitude = low_bits(codes, width, s);
  const array bits = bitwise_or(left_shift(magnitude, word(10 - kind.mantissa_bits), s),
                                left_shift(right_shift(codes, word(width), s), word(15), s), s);
  const array value = multiply(view(astype(bits, uint16, s), float16, s),
                               number(std::ldexp(1, 15 - bias_of(kind))), s);
  if (width != magnitude_bits(kE4m3)) return value;
  return where(equal(magnitude, word(127), s), number(std::numeric_limits<double>::quiet_NaN()),
               value, s);
}

array encode_scales(const array& scales, Encoding encoding, Stream s) {
  if (encoding == Encoding::nvfp4) return encode(scales, kE4m3, s);
  const array bits = low_bits(view(scales, uint32, s), 31, s);
  return minimum(right_shift(add(bits, word((1 << 23) - 1), s), word(23), s), word(255), s);
}

array decode_scales(const array& codes, Encoding encoding, Stream s) {
  if (encoding == Encoding::nvfp4) return decode(codes, kE4m3, s);
  // With its first mantissa bit set, the least exponent is 2^-127 and the greatest is NaN.
  const array is_extreme = less(low_bits(add(codes, word(1), s), 8, s), word(2), s);
  const array mantissa = where(is_extreme, word(1 << 22), word(0), s);
  return view(bitwise_or(left_shift(codes, word(23), s), mantissa, s), float32, s);
}

}  // namespace mlx_like::codes

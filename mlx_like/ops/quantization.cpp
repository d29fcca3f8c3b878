#include "mlx_like/ops/quantization.h"

#include "mlx_like/ops/elementwise.h"
#include "mlx_like/ops/logic.h"
#include "mlx_like/ops/nodes/composition.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/parts/codes.h"
#include "mlx_like/ops/reductions.h"
#include "mlx_like/ops/views.h"

namespace mlx_like {
namespace {

using nodes::number;

constexpr double kLeastScale = 1e-7;

array packed(const array& groups, WeightFormat format, Stream s) {
  return codes::pack(flatten(groups, -2, -1, s), format.bits, s);
}

std::vector<array> quantize_affine(const array& groups, WeightFormat format, Dtype dtype,
                                   Stream s) {
  const array zero = number(0);
  const array last = number((1 << format.bits) - 1);
  const array high = max(groups, -1, /*keepdims=*/true, s);
  const array low = min(groups, -1, /*keepdims=*/true, s);
  array scales = maximum(divide(subtract(high, low, s), last, s), number(kLeastScale), s);
  array biases = low;
  if (format.bits > 1) {
    // Code 0 is the extreme of larger magnitude, and the scale is adjusted so that zero has a code.
    const array rises = greater(abs(low, s), abs(high, s), s);
    const array edge = where(rises, low, high, s);
    scales = where(rises, scales, negative(scales, s), s);
    const array steps = round(divide(edge, scales, s), s);
    const array has_steps = not_equal(steps, zero, s);
    scales = where(has_steps, divide(edge, steps, s), scales, s);
    biases = where(has_steps, edge, zero, s);
  }
  const array codes = clip(round(divide(subtract(groups, biases, s), scales, s), s), zero, last, s);
  return {packed(astype(stop_gradient(codes, s), uint32, s), format, s),
          astype(squeeze(scales, -1, s), dtype, s), astype(squeeze(biases, -1, s), dtype, s)};
}

std::vector<array> quantize_floats(const array& groups, WeightFormat format, Dtype dtype,
                                   const std::optional<array>& global_scale, Stream s) {
  const codes::SmallFloat element = codes::element_of(format);
  const array gain = global_scale ? divide(number(codes::kLargestNvfp4),
                                           squeeze(stop_gradient(*global_scale, s), s), s)
                                  : number(1);
  const array peaks = max(abs(groups, s), -1, /*keepdims=*/true, s);
  const array steps =
      astype(divide(peaks, number(element.largest), s), dtype == float64 ? float32 : dtype, s);
  const array wanted = multiply(steps, gain, s);
  const array is_zero = equal(peaks, number(0), s);
  const array scale_codes =
      codes::encode_scales(where(is_zero, number(0), wanted, s), format.encoding, s);
  const array scales = divide(codes::decode_scales(scale_codes, format.encoding, s), gain, s);
  array scaled = where(equal(scales, number(0), s), number(0), divide(groups, scales, s), s);
  // The 4-bit modes store −0 as +0.
  if (format.bits == 4) scaled = add(scaled, number(0), s);
  return {packed(codes::encode(scaled, element, s), format, s),
          astype(squeeze(scale_codes, -1, s), uint8, s)};
}

std::vector<array> quantize_groups(const array& w, WeightFormat format,
                                   const std::optional<array>& global_scale, Stream s) {
  const int64_t size = format.group_size;
  const array groups = unflatten(astype(w, float32, s), -1, {w.shape().back() / size, size}, s);
  if (format.has_biases()) return quantize_affine(groups, format, w.dtype(), s);
  return quantize_floats(stop_gradient(groups, s), format, w.dtype(), global_scale, s);
}

}  // namespace

std::vector<array> quantize(const array& w, std::optional<int> group_size, std::optional<int> bits,
                            std::string_view mode, const std::optional<array>& global_scale,
                            StreamOrDevice s) {
  const Stream stream = to_stream(s);
  const WeightFormat format = codes::checked_format("quantize", mode, group_size, bits);
  codes::check_floating("quantize", "weights", w.dtype());
  codes::check_global_scale("quantize", global_scale, {}, format);
  const int64_t size = format.group_size;
  if (w.ndim() < 2 || w.shape().back() % size != 0) {
    fail("quantize", "Weights of shape ", w.shape(),
         " need two axes or more, and a last one that is a multiple of the group size, ", size,
         ".");
  }
  return nodes::composed<quantize_groups>(stream, w, format, global_scale);
}

array dequantize(const array& w, const array& scales, const std::optional<array>& biases,
                 std::optional<int> group_size, std::optional<int> bits, std::string_view mode,
                 const std::optional<array>& global_scale, std::optional<Dtype> dtype,
                 StreamOrDevice s) {
  const WeightFormat format = codes::checked_format("dequantize", mode, group_size, bits);
  codes::check_quantized("dequantize", w, scales, biases, format);
  codes::check_global_scale("dequantize", global_scale, {}, format);
  const Dtype result =
      dtype.value_or(biases ? promote_types(scales.dtype(), biases->dtype()) : bfloat16);
  codes::check_floating("dequantize", "result", result);
  std::optional<array> factor;
  if (global_scale) factor = divide(squeeze(*global_scale, s), number(codes::kLargestNvfp4), s);
  return nodes::composed<codes::unpack>(to_stream(s), w, scales, biases, factor, format, result);
}

array to_fp8(const array& x, StreamOrDevice s) {
  codes::check_floating("to_fp8", "input", x.dtype());
  const array values = stop_gradient(astype(x, float32, s), s);
  return astype(codes::encode(values, codes::kE4m3, to_stream(s)), uint8, s);
}

array from_fp8(const array& x, Dtype dtype, StreamOrDevice s) {
  if (x.dtype() != uint8) fail("from_fp8", "The codes are ", x.dtype(), ", but must be uint8.");
  codes::check_floating("from_fp8", "result", dtype);
  return astype(codes::decode(x, codes::kE4m3, to_stream(s)), dtype, s);
}

}  // namespace mlx_like

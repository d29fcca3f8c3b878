#include "mlx_like/ops/quantized_operands.h"

#include "mlx_like/ops/cast.h"
#include "mlx_like/ops/elementwise.h"
#include "mlx_like/ops/logic.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/parts/codes.h"
#include "mlx_like/ops/quantization.h"
#include "mlx_like/ops/sparse_products.h"
#include "mlx_like/ops/views.h"

namespace mlx_like {
namespace {

using MaybeArray = std::optional<array>;
using nodes::number;

constexpr double kLargestFloat16 = 65504;

Shape batch_of(const array& a) { return {a.shape().begin(), a.shape().end() - 2}; }

/// The nearest values that the mode holds, in float32.
array nearest(const array& a, std::string_view mode, const MaybeArray& global_scale, Stream s) {
  if (global_scale && global_scale->size() != 1) {
    const array gains =
        expand_dims(divide(number(codes::kLargestNvfp4), *global_scale, s), {-2, -1}, s);
    return divide(nearest(multiply(a, gains, s), mode, {}, s), gains, s);
  }
  const std::vector<array> parts = quantize(a, {}, {}, mode, global_scale, s);
  return dequantize(parts[0], parts[1], {}, {}, {}, mode, global_scale, float32, s);
}

/// Those values in `dtype`, with the derivative of `a` itself.
array rounded(const array& a, std::string_view mode, const MaybeArray& global_scale, Dtype dtype,
              Stream s) {
  const array fixed = stop_gradient(a, s);
  array values = stop_gradient(nearest(fixed, mode, global_scale, s), s);
  if (dtype == float16) values = clip(values, number(-kLargestFloat16), number(kLargestFloat16), s);
  return add(astype(values, dtype, s), astype(subtract(a, fixed, s), dtype, s), s);
}

struct Operands {
  /// `shown` is the shape of x as the user gave it.
  void check(std::string_view op, WeightFormat format, const Shape& shown) const {
    if (format.has_biases())
      fail(op, "The mode must be 'nvfp4', 'mxfp4' or 'mxfp8', not 'affine'.");
    codes::check_floating(op, "input", x.dtype());
    if (scales) {
      codes::check_quantized(op, w, *scales, {}, format);
    } else if (!is_floating(w.dtype())) {
      fail(op, "The weights are ", w.dtype(),
           ". They must be floating, or come with their scales.");
    }
    const int64_t depth = scales ? scales->shape(-1) * format.group_size : w.shape(-1);
    if (x.shape(-1) != depth || depth % format.group_size != 0) {
      fail(op, "An input of shape ", shown, " and weights with rows of ", depth,
           " need the same last extent, which is a multiple of ", int{format.group_size}, ".");
    }
    if (global_scale_x.has_value() != global_scale_w.has_value()) {
      fail(op, "Give a global scale for both operands, or for neither.");
    }
    codes::check_global_scale(op, global_scale_x, {}, format);
    const bool is_for_each = global_scale_w && global_scale_w->size() != 1;
    codes::check_global_scale(op, global_scale_w, is_for_each ? batch_of(w) : Shape{}, format);
  }

  array product(const MaybeArray& lhs_indices, const MaybeArray& rhs_indices, Stream s) const {
    const array left = rounded(x, mode, global_scale_x, x.dtype(), s);
    if (!scales) {
      const array right = swapaxes(rounded(w, mode, global_scale_w, x.dtype(), s), -1, -2, s);
      return gather_mm(left, right, lhs_indices, rhs_indices, /*sorted_indices=*/false, s);
    }
    MaybeArray factors = global_scale_w;
    if (factors && factors->size() == 1) {
      factors = broadcast_to(squeeze(*factors, s), batch_of(w), s);
    }
    if (factors) factors = stop_gradient(*factors, s);
    return gather_qmm(left, w, *scales, {}, lhs_indices, rhs_indices, /*transpose=*/true, {}, {},
                      mode, factors, /*sorted_indices=*/false, s);
  }

  array x, w;
  MaybeArray scales;
  std::string_view mode;
  MaybeArray global_scale_x, global_scale_w;
};

}  // namespace

array qqmm(const array& x, const array& w, const MaybeArray& scales, std::optional<int> group_size,
           std::optional<int> bits, std::string_view mode, const MaybeArray& global_scale_x,
           const MaybeArray& global_scale_w, StreamOrDevice s) {
  const Stream stream = to_stream(s);
  const WeightFormat format = codes::checked_format("qqmm", mode, group_size, bits);
  if (x.ndim() == 0 || w.ndim() != 2) {
    fail("qqmm", "Shapes ", x.shape(), " and ", w.shape(), " need at least one axis, and two.");
  }
  const Operands operands{atleast_2d(x, stream), w, scales, mode, global_scale_x, global_scale_w};
  operands.check("qqmm", format, x.shape());
  const array product = operands.product({}, {}, stream);
  return x.ndim() == 1 ? squeeze(product, 0, stream) : product;
}

array gather_qqmm(const array& x, const array& w, const MaybeArray& scales,
                  const MaybeArray& lhs_indices, const MaybeArray& rhs_indices,
                  std::optional<int> group_size, std::optional<int> bits, std::string_view mode,
                  const MaybeArray& global_scale_x, const MaybeArray& global_scale_w,
                  bool /*sorted_indices*/, StreamOrDevice s) {
  const WeightFormat format = codes::checked_format("gather_qqmm", mode, group_size, bits);
  if (x.ndim() < 2 || w.ndim() < 2) {
    fail("gather_qqmm", "Shapes ", x.shape(), " and ", w.shape(), " need two axes or more each.");
  }
  const Operands operands{x, w, scales, mode, global_scale_x, global_scale_w};
  operands.check("gather_qqmm", format, x.shape());
  return operands.product(lhs_indices, rhs_indices, to_stream(s));
}

}  // namespace mlx_like

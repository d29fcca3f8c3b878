#include "mlx_like/ops/cast.h"
#include "mlx_like/ops/elementwise.h"
#include "mlx_like/ops/fast.h"
#include "mlx_like/ops/nodes/composition.h"
#include "mlx_like/ops/nodes/nodes.h"

namespace mlx_like::fast {
namespace {

using nodes::input;
using nodes::literal;
using nodes::reduce_rows;

/// Inputs: (x, row length, eps, the weight and the bias if given). Attributes: whether each is.
template <bool kCentred>
NodeRef norm_body(const Node& call) {
  const Stream s = call.stream;
  const auto mean = [&](const array& a) {
    return divide(reduce_rows(Reduction::sum, a, s), input(call, 1), s);
  };
  array x = astype(input(call, 0), accumulator_of(call.dtype), s);
  if (kCentred) x = subtract(x, mean(x), s);
  x = multiply(x, rsqrt(add(mean(square(x, s)), input(call, 2), s), s), s);
  if (call.attributes[0] != 0) x = multiply(x, input(call, 3), s);
  if (call.attributes[1] != 0) x = add(x, array(call.inputs.back()), s);
  return astype(x, call.dtype, s).node();
}

constexpr Primitive kRmsNorm{"rms_norm", Primitive::Kind::call, norm_body<false>};
constexpr Primitive kLayerNorm{"layer_norm", Primitive::Kind::call, norm_body<true>};

template <const Primitive& kNorm>
array normalised(const array& x, const std::optional<array>& weight,
                 const std::optional<array>& bias, double eps, Stream s) {
  if (x.ndim() == 0) fail(kNorm.name, "The input is a scalar, but needs an axis to normalise.");
  const int64_t length = x.shape().back();
  Dtype dtype = x.dtype();
  const auto admit = [&](std::string_view name, const std::optional<array>& vector) {
    if (!vector) return;
    if (vector->ndim() != 1 || vector->size() != length) {
      fail(kNorm.name, "The ", name, " has shape ", vector->shape(), ", but an input of shape ",
           x.shape(), " needs ", Shape{length}, ".");
    }
    dtype = promote_types(dtype, vector->dtype());
  };
  admit("weight", weight);
  admit("bias", bias);
  if (!is_floating(dtype)) fail(kNorm.name, "This op is not defined for ", dtype, ".");

  const Dtype wide = accumulator_of(dtype);
  Inputs inputs = nodes::inputs_of(x, literal(length, wide), literal(eps, wide));
  if (weight) inputs.push_back(weight->node());
  if (bias) inputs.push_back(bias->node());
  return array(make_node(kNorm, x.shape(), dtype, std::move(s), std::move(inputs),
                         {weight ? 1 : 0, bias ? 1 : 0}));
}

}  // namespace

array rms_norm(const array& x, const std::optional<array>& weight, double eps, StreamOrDevice s) {
  return nodes::composed<normalised<kRmsNorm>>(to_stream(s), x, weight, std::optional<array>(),
                                               eps);
}

array layer_norm(const array& x, const std::optional<array>& weight,
                 const std::optional<array>& bias, double eps, StreamOrDevice s) {
  return nodes::composed<normalised<kLayerNorm>>(to_stream(s), x, weight, bias, eps);
}

}  // namespace mlx_like::fast

#include "mlx_like/ops/fast.h"

#include <limits>

#include "mlx_like/ops/creation.h"
#include "mlx_like/ops/elementwise.h"
#include "mlx_like/ops/logic.h"
#include "mlx_like/ops/nodes.h"
#include "mlx_like/ops/products.h"
#include "mlx_like/ops/views.h"

namespace mlx_like::fast {
namespace {

using nodes::input;
using nodes::literal;

array reduce_rows(Reduction reduction, const array& a, Stream s) {
  return nodes::reduce(reduction, a, nodes::axis_bit(a.ndim() - 1), a.dtype(), s);
}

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

array normalised(const Primitive& norm, const array& x, const std::optional<array>& weight,
                 const std::optional<array>& bias, double eps, StreamOrDevice s) {
  if (x.ndim() == 0) fail(norm.name, "The input is a scalar, but needs an axis to normalise.");
  const int64_t length = x.shape().back();
  Dtype dtype = x.dtype();
  const auto admit = [&](std::string_view name, const std::optional<array>& vector) {
    if (!vector) return;
    if (vector->ndim() != 1 || vector->size() != length) {
      fail(norm.name, "The ", name, " has shape ", vector->shape(), ", but an input of shape ",
           x.shape(), " needs ", Shape{length}, ".");
    }
    dtype = promote_types(dtype, vector->dtype());
  };
  admit("weight", weight);
  admit("bias", bias);
  if (!is_floating(dtype)) fail(norm.name, "This op is not defined for ", dtype, ".");

  const Dtype wide = accumulator_of(dtype);
  Inputs inputs = nodes::inputs_of(x, literal(length, wide), literal(eps, wide));
  if (weight) inputs.push_back(weight->node());
  if (bias) inputs.push_back(bias->node());
  return array(make_node(norm, x.shape(), dtype, to_stream(s), std::move(inputs),
                         {weight ? 1 : 0, bias ? 1 : 0}));
}

enum class Mask : uint8_t { none, causal, given };

array masked(const Node& call, const array& scores) {
  const Stream s = call.stream;
  const auto kind = static_cast<Mask>(call.attributes[0]);
  if (kind == Mask::none) return scores;
  array mask = input(call, 4);
  if (kind == Mask::causal) {
    mask = less_equal(mask, expand_dims(add(input(call, 5), input(call, 6), s), 1, s), s);
  }
  if (mask.dtype() != bool_) return add(scores, astype(mask, scores.dtype(), s), s);
  // Finite, so that a query that sees no key gives the values' mean instead of NaN.
  return where(mask, scores, literal(std::numeric_limits<float>::lowest(), scores.dtype()), s);
}

/// Inputs: (queries, keys, values, scale), the mask's, and the sinks if given. A causal mask's are
/// (key positions, query positions, the last key that query 0 sees). Attributes: the Mask, and
/// whether there are sinks. Grouped queries have five axes: (batch, key head, member, …).
NodeRef attention_body(const Node& call) {
  const Stream s = call.stream;
  const array queries = astype(input(call, 0), call.dtype, s);
  const auto shared = [&](size_t position) {
    const array a = astype(input(call, position), call.dtype, s);
    return queries.ndim() == 5 ? expand_dims(a, 2, s) : a;
  };
  const array products = wide_matmul(queries, swapaxes(shared(1), -1, -2, s), s);
  const array scores = masked(call, multiply(products, input(call, 3), s));

  std::optional<array> sinks;
  if (call.attributes[1] != 0) sinks = astype(array(call.inputs.back()), scores.dtype(), s);
  array peak = reduce_rows(Reduction::max, scores, s);
  peak = stop_gradient(sinks ? maximum(peak, *sinks, s) : peak, s);
  const array weights = exp(subtract(scores, peak, s), s);
  array total = reduce_rows(Reduction::sum, weights, s);
  if (sinks) total = add(total, exp(subtract(*sinks, peak, s), s), s);
  return matmul(astype(divide(weights, total, s), call.dtype, s), shared(2), s).node();
}

constexpr Primitive kAttention{"scaled_dot_product_attention", Primitive::Kind::call,
                               attention_body};

void check_operands(const Shape& q, const Shape& k, const Shape& v) {
  const auto require = [&](bool holds, std::string_view what) {
    if (!holds)
      fail(kAttention.name, "Queries ", q, ", keys ", k, " and values ", v, " need ", what, ".");
  };
  require(q.size() == 4 && k.size() == 4 && v.size() == 4,
          "four axes each: batch, heads, length and features");
  require(q[0] == k[0] && k[0] == v[0], "one batch size");
  require(q[3] == k[3], "as many features in the queries as in the keys");
  require(k[1] == v[1] && k[2] == v[2], "the same heads and length in the keys and the values");
  require(q[1] == k[1] || (k[1] > 0 && q[1] % k[1] == 0),
          "a whole number of query heads for each key head");
}

Mask checked_mask(std::string_view mode, const std::optional<array>& mask, const Shape& scores) {
  if (mode != "causal" && mode != "array" && !mode.empty()) {
    fail(kAttention.name, "The mask is '", mode, "', but must be 'causal' or an array.");
  }
  if (!mode.empty() && mask.has_value() != (mode == "array")) {
    fail(kAttention.name, "Mask mode '", mode, mask ? "' takes no array." : "' needs an array.");
  }
  // A single query sees every key.
  if (!mask) return mode == "causal" && scores[2] > 1 ? Mask::causal : Mask::none;
  if (is_complex(mask->dtype())) fail(kAttention.name, "The mask must not be ", mask->dtype(), ".");
  nodes::check_broadcasts_to(kAttention.name, mask->shape(), scores);
  return Mask::given;
}

}  // namespace

array rms_norm(const array& x, const std::optional<array>& weight, double eps, StreamOrDevice s) {
  return normalised(kRmsNorm, x, weight, std::nullopt, eps, s);
}

array layer_norm(const array& x, const std::optional<array>& weight,
                 const std::optional<array>& bias, double eps, StreamOrDevice s) {
  return normalised(kLayerNorm, x, weight, bias, eps, s);
}

array scaled_dot_product_attention(const array& queries, const array& keys, const array& values,
                                   double scale, std::string_view mask_mode,
                                   const std::optional<array>& mask,
                                   const std::optional<array>& sinks, StreamOrDevice s) {
  const Stream stream = to_stream(s);
  check_operands(queries.shape(), keys.shape(), values.shape());
  const Dtype dtype = promote_types(queries.dtype(), promote_types(keys.dtype(), values.dtype()));
  if (!is_floating(dtype)) fail(kAttention.name, "This op is not defined for ", dtype, ".");
  const int64_t heads = queries.shape()[1];
  const int64_t key_heads = keys.shape()[1];
  const int64_t query_count = queries.shape()[2];
  const int64_t key_count = keys.shape()[2];
  Shape shape = queries.shape();
  shape.back() = key_count;
  const Mask kind = checked_mask(mask_mode, mask, shape);
  if (sinks && (sinks->shape() != Shape{heads} || is_complex(sinks->dtype()))) {
    fail(kAttention.name, "The sinks are ", sinks->dtype(), " of shape ", sinks->shape(),
         ", but must be real and of shape ", Shape{heads}, ".");
  }
  shape.back() = values.shape().back();
  if (key_count == 0 || element_count(shape) == 0) return zeros(shape, dtype, stream);

  // Splits the third axis from the end, where there is one, into (key head, member).
  const auto grouped = [&](const array& a) {
    if (heads == key_heads || a.ndim() < 3) return a;
    return unflatten(a, -3, {a.shape(-3) == 1 ? 1 : key_heads, -1}, stream);
  };
  Inputs inputs =
      nodes::inputs_of(grouped(queries), keys, values, literal(scale, accumulator_of(dtype)));
  if (mask) inputs.push_back(grouped(*mask).node());
  if (kind == Mask::causal) {
    inputs.push_back(nodes::positions(key_count, key_count + query_count, stream).node());
    inputs.push_back(nodes::positions(query_count, key_count + query_count, stream).node());
    inputs.push_back(literal(key_count - query_count, inputs.back()->dtype).node());
  }
  if (sinks) inputs.push_back(grouped(nodes::along_axis(*sinks, 0, 3, stream)).node());

  Shape grouped_shape = inputs[0]->shape;
  grouped_shape.back() = shape.back();
  const array result(make_node(kAttention, std::move(grouped_shape), dtype, stream,
                               std::move(inputs), {static_cast<int64_t>(kind), sinks ? 1 : 0}));
  return reshape(result, std::move(shape), stream);
}

}  // namespace mlx_like::fast

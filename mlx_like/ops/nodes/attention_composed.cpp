#include <limits>

#include "mlx_like/ops/cast.h"
#include "mlx_like/ops/elementwise.h"
#include "mlx_like/ops/logic.h"
#include "mlx_like/ops/nodes/attention.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/products.h"
#include "mlx_like/ops/views.h"

namespace mlx_like {
namespace {

using nodes::input;
using nodes::literal;
using nodes::reduce_rows;

/// Finite, so that a query that sees no key gives the values' mean instead of NaN.
array hidden_score(Dtype dtype) { return literal(std::numeric_limits<float>::lowest(), dtype); }

array masked(const array& scores, const array& mask, Stream s) {
  if (mask.dtype() == bool_) return where(mask, scores, hidden_score(scores.dtype()), s);
  return add(scores, astype(mask, scores.dtype(), s), s);
}

/// Inputs: (queries, keys, values, scale, the mask and the sinks if given). Attributes: whether
/// each is. Grouped queries have five axes: (batch, key head, member, …).
NodeRef attention_body(const Node& call) {
  const Stream s = call.stream;
  const array queries = input(call, 0);
  const auto shared = [&](size_t position) {
    return queries.ndim() == 5 ? expand_dims(input(call, position), 2, s) : input(call, position);
  };
  array scores =
      multiply(wide_matmul(queries, swapaxes(shared(1), -1, -2, s), s), input(call, 3), s);
  if (call.attributes[0] != 0) scores = masked(scores, input(call, 4), s);

  std::optional<array> sinks;
  if (call.attributes[1] != 0) sinks = astype(array(call.inputs.back()), scores.dtype(), s);
  array peak = reduce_rows(Reduction::max, scores, s);
  peak = stop_gradient(sinks ? maximum(peak, *sinks, s) : peak, s);
  const array weights = exp(subtract(scores, peak, s), s);
  array total = reduce_rows(Reduction::sum, weights, s);
  if (sinks) total = add(total, exp(subtract(*sinks, peak, s), s), s);
  return matmul(astype(divide(weights, total, s), call.dtype, s), shared(2), s).node();
}

constexpr Primitive kAttention{Attention::kName, Primitive::Kind::call, attention_body};

}  // namespace

Attention Attention::with_mask_alone(Stream s) const {
  if (!is_causal && window == kNoWindow) return *this;
  const int64_t length = queries.shape(2);
  const int64_t key_count = keys.shape(2);
  const int64_t largest = length + key_count + (window == kNoWindow ? 0 : window);
  const array key_positions = nodes::positions(key_count, largest, s);
  const array query_numbers = expand_dims(nodes::positions(length, largest, s), 1, s);
  const auto from_query = [&](int64_t distance) {
    return add(query_numbers, literal(key_count - length + distance, query_numbers.dtype()), s);
  };
  array seen = less(key_positions, from_query(is_causal ? 1 : window), s);
  if (window != kNoWindow) {
    seen = logical_and(seen, greater(key_positions, from_query(-window), s), s);
  }
  if (mask && mask->dtype() == bool_) {
    seen = logical_and(seen, *mask, s);
  } else if (mask) {
    const Dtype wide = accumulator_of(queries.dtype());
    seen = where(seen, astype(*mask, wide, s), hidden_score(wide), s);
  }
  return {.queries = queries,
          .keys = keys,
          .values = values,
          .scale = scale,
          .mask = seen,
          .sinks = sinks};
}

array Attention::composed(Stream s) const {
  const int64_t key_heads = keys.shape(1);
  // Splits the third axis from the end, where there is one, into (key head, member).
  const auto grouped = [&](const array& a) {
    if (queries.shape(1) == key_heads || a.ndim() < 3) return a;
    return unflatten(a, -3, {a.shape(-3) == 1 ? 1 : key_heads, -1}, s);
  };
  const Dtype dtype = queries.dtype();
  const std::optional<array> whole_mask = with_mask_alone(s).mask;
  Inputs inputs =
      nodes::inputs_of(grouped(queries), keys, values, literal(scale, accumulator_of(dtype)));
  if (whole_mask) inputs.push_back(grouped(*whole_mask).node());
  if (sinks) inputs.push_back(grouped(nodes::along_axis(*sinks, 0, 3, s)).node());

  Shape grouped_shape = inputs[0]->shape;
  Shape shape = queries.shape();
  grouped_shape.back() = shape.back() = values.shape(3);
  const array result(make_node(kAttention, std::move(grouped_shape), dtype, s, std::move(inputs),
                               {whole_mask ? 1 : 0, sinks ? 1 : 0}));
  return reshape(result, std::move(shape), s);
}

}  // namespace mlx_like

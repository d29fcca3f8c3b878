#include <algorithm>

#include "mlx_like/graph/transform_scope.h"
#include "mlx_like/ops/cast.h"
#include "mlx_like/ops/creation.h"
#include "mlx_like/ops/fast.h"
#include "mlx_like/ops/nodes/attention.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/nodes/shapeless.h"
#include "mlx_like/ops/views.h"

namespace mlx_like::fast {
namespace {

constexpr std::string_view kName = Attention::kName;

void check_operands(const Shape& q, const Shape& k, const Shape& v) {
  const auto require = [&](bool holds, std::string_view what) {
    if (!holds) fail(kName, "Queries ", q, ", keys ", k, " and values ", v, " need ", what, ".");
  };
  require(q.size() == 4 && k.size() == 4 && v.size() == 4,
          "four axes each: batch, heads, length and features");
  require(q[0] == k[0] && k[0] == v[0], "one batch size");
  require(q[3] == k[3], "as many features in the queries as in the keys");
  require(k[1] == v[1] && k[2] == v[2], "the same heads and length in the keys and the values");
  require(q[1] == k[1] || (k[1] > 0 && q[1] % k[1] == 0),
          "a whole number of query heads for each key head");
}

void check_mask(std::string_view mode, const std::optional<array>& mask, const Shape& scores) {
  if (mode != "causal" && mode != "array" && !mode.empty()) {
    fail(kName, "The mask is '", mode, "', but must be 'causal' or an array.");
  }
  if (!mode.empty() && mask.has_value() != (mode == "array")) {
    fail(kName, "Mask mode '", mode, mask ? "' takes no array." : "' needs an array.");
  }
  if (!mask) return;
  if (is_complex(mask->dtype())) fail(kName, "The mask must not be ", mask->dtype(), ".");
  nodes::check_broadcasts_to(kName, mask->shape(), scores);
}

/// A gradient needs the totals, and attends again if they were not kept. A trace of decoding is
/// more likely `compile`'s, and so is a shapeless one with no transform inside it.
bool expects_gradient(const Attention& a) {
  const uint64_t newest =
      std::max({a.queries.node()->trace, a.keys.node()->trace, a.values.node()->trace});
  if (nodes::ShapelessScope::is_active() && newest <= claiming_trace()) return false;
  return newest >= TransformScope::oldest_active() && !a.has_few_queries();
}

}  // namespace

array scaled_dot_product_attention(const array& queries, const array& keys, const array& values,
                                   double scale, std::string_view mask_mode,
                                   const std::optional<array>& mask,
                                   const std::optional<array>& sinks, StreamOrDevice s) {
  return windowed_attention(queries, keys, values, scale, mask_mode, mask, sinks,
                            /*window_size=*/-1, /*force_fused=*/false, s);
}

array windowed_attention(const array& queries, const array& keys, const array& values, double scale,
                         std::string_view mask_mode, const std::optional<array>& mask,
                         const std::optional<array>& sinks, int64_t window_size, bool force_fused,
                         StreamOrDevice s) {
  const Stream stream = to_stream(s);
  check_operands(queries.shape(), keys.shape(), values.shape());
  const Dtype dtype = promote_types(queries.dtype(), promote_types(keys.dtype(), values.dtype()));
  if (!is_floating(dtype)) fail(kName, "This op is not defined for ", dtype, ".");
  Shape shape = queries.shape();
  shape.back() = keys.shape(2);
  check_mask(mask_mode, mask, shape);
  if (sinks && (sinks->shape() != Shape{shape[1]} || is_complex(sinks->dtype()))) {
    fail(kName, "The sinks are ", sinks->dtype(), " of shape ", sinks->shape(),
         ", but must be real and of shape ", Shape{shape[1]}, ".");
  }
  if (window_size <= 0 && window_size != -1) {
    fail(kName, "`window_size` is ", window_size, ", but must be positive, or -1 for no window.");
  }
  shape.back() = values.shape(3);
  if (keys.shape(2) == 0 || element_count(shape) == 0) return zeros(shape, dtype, stream);

  // A single query has no later key, unless it stands for any number.
  const bool is_causal =
      mask_mode == "causal" && (shape[2] > 1 || nodes::ShapelessScope::is_active());
  const Attention attention{.queries = astype(queries, dtype, stream),
                            .keys = astype(keys, dtype, stream),
                            .values = astype(values, dtype, stream),
                            .scale = scale,
                            .is_causal = is_causal,
                            .window = window_size == -1
                                          ? Attention::kNoWindow
                                          : std::min(window_size, Attention::kNoWindow),
                            .mask = mask,
                            .sinks = sinks};
  const std::string_view obstacle = attention.obstacle();
  if (obstacle.empty()) {
    const RoutineUse use = attention.fused(/*keeps_totals=*/expects_gradient(attention), stream);
    return swapaxes(use.apply(stream)[0], 1, 2, stream);
  }
  if (force_fused) {
    fail(kName, "`force_fused` needs ", obstacle, ", but the queries are ", dtype, " of shape ",
         queries.shape(), ", the values have shape ", values.shape(), " and the scale is ", scale,
         ".");
  }
  return attention.composed(stream);
}

}  // namespace mlx_like::fast

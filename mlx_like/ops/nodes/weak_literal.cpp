#include "mlx_like/ops/nodes/weak_literal.h"

#include <bit>
#include <cmath>

#include "mlx_like/ops/nodes/nodes.h"

namespace mlx_like::nodes {
namespace {

/// The upper limits are where rounding begins to give infinity.
bool is_out_of_range(double value, Dtype dtype) {
  const double size = std::fabs(value);
  const double lowest = dtype == float16 ? 0x1p-14 : 0x1p-126;
  const double limit = dtype == float16    ? 0x1.FFEp15
                       : dtype == bfloat16 ? 0x1.FFp127
                                           : 0x1.FFFFFFp127;
  return (size < lowest && size > 0) || (size >= limit && std::isfinite(size));
}

}  // namespace

array weak_literal(double value, Dtype dtype) {
  array rounded = literal(value, dtype);
  if (dtype != float64 && is_out_of_range(value, dtype) && literal_value(rounded) != value) {
    rounded.node()->parameters.push_back(std::bit_cast<int64_t>(value));
  }
  return rounded;
}

std::optional<double> remembered_value(const array& a) {
  const Node& node = *a.node();
  if (!node.is_literal() || node.parameters.size() < 2) return std::nullopt;
  return std::bit_cast<double>(node.parameters[1]);
}

Dtype dtype_to_hold(const array& a) {
  const std::optional<double> value = remembered_value(a);
  if (!value) return a.dtype();
  return is_out_of_range(*value, float32) ? float64 : float32;
}

}  // namespace mlx_like::nodes

#include "mlx_like/ops/parts/roots.h"

#include "mlx_like/ops/elementwise.h"
#include "mlx_like/ops/logic.h"
#include "mlx_like/ops/nodes/nodes.h"

namespace mlx_like::roots {

using nodes::literal;

array balancing_factor(const array& x, AxisMask axes, StreamOrDevice s) {
  const array sizes = abs(stop_gradient(x, s), s);
  const Dtype dtype = sizes.dtype();
  const array total = nodes::reduce(Reduction::sum, sizes, axes, dtype, s);
  // These limits leave room for a cotangent, which is divided by the factor on its way back.
  const double limit = dtype == float64 ? 800 : 100;
  const array exponent =
      clip(floor(log2(total, s), s), literal(-limit, dtype), literal(limit, dtype), s);
  return power(literal(0.5, dtype), exponent, s);
}

array root(const array& total, double degree, StreamOrDevice s) {
  const Dtype dtype = total.dtype();
  const array zero = literal(0, dtype);
  const array is_zero = equal(total, zero, s);
  const array safe = where(is_zero, literal(1, dtype), total, s);
  return where(is_zero, zero,
               degree == 2 ? sqrt(safe, s) : power(safe, literal(1 / degree, dtype), s), s);
}

}  // namespace mlx_like::roots

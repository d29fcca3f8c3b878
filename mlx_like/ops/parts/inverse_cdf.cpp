#include "mlx_like/ops/parts/inverse_cdf.h"

#include "mlx_like/ops/elementwise.h"
#include "mlx_like/ops/indexing.h"
#include "mlx_like/ops/logic.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/reductions.h"
#include "mlx_like/ops/scans.h"
#include "mlx_like/ops/sorting.h"

namespace mlx_like::random {
namespace {

array weights_of(const array& logits, Stream s) {
  const array x = astype(logits, accumulator_of(logits.dtype()), s);
  const array peak = max(x, s);
  // An infinite logit takes all the weight, though its distance from the peak is NaN.
  return where(equal(x, peak, s), nodes::literal(1, x.dtype()), exp(subtract(x, peak, s), s), s);
}

}  // namespace

array inverse_cdf(const array& logits, const array& fractions, Stream s) {
  // In float32, rounding would give a share to categories that have none.
  const array cdf = cumsum(astype(weights_of(logits, s), float64, s), 0, /*reverse=*/false,
                           /*inclusive=*/true, s);
  // Without the total among the bounds, even a NaN finds a category.
  const array bounds = nodes::slice_axis(cdf, 0, 0, cdf.size() - 1, s);
  return searchsorted(bounds, multiply(fractions, take(cdf, -1, s), s), "right", s);
}

}  // namespace mlx_like::random

#include "mlx_like/ops/inverse_cdf.h"

#include "mlx_like/ops/creation.h"
#include "mlx_like/ops/elementwise.h"
#include "mlx_like/ops/indexing.h"
#include "mlx_like/ops/joining.h"
#include "mlx_like/ops/logic.h"
#include "mlx_like/ops/nodes.h"
#include "mlx_like/ops/products.h"
#include "mlx_like/ops/reductions.h"
#include "mlx_like/ops/views.h"

namespace mlx_like::random {
namespace {

using nodes::literal;

/// How many elements one level of the sum, or of the search, spans.
constexpr int64_t kRadix = 64;

array running_sum(const array& vector, Stream s) {
  const int64_t count = vector.size();
  const int64_t rows = (count + kRadix - 1) / kRadix;
  const array padded = pad(vector, {{0, rows * kRadix - count}}, array(0), "constant", s);
  const array upper = transpose(tri(kRadix, vector.dtype(), s), s);
  array sums = matmul(reshape(padded, {rows, kRadix}, s), upper, s);
  if (rows > 1) {
    const array totals = take(sums, -1, 1, s);
    sums = add(sums, expand_dims(subtract(running_sum(totals, s), totals, s), 1, s), s);
  }
  return nodes::slice_axis(flatten(sums, s), 0, 0, count, s);
}

/// How many elements of an ascending vector are at most each target, which is below the last.
array count_up_to(const array& ascending, const array& targets, Stream s) {
  const array last = literal(ascending.size() - 1, int64);
  const array target_rows = reshape(targets, {targets.size(), 1}, s);
  int64_t stride = 1;
  while (stride * kRadix < ascending.size()) stride *= kRadix;

  array count = zeros(target_rows.shape(), int64, s);
  for (; stride > 0; stride /= kRadix) {
    const array block_ends = arange_exact(stride - 1, stride * kRadix, stride, int64, s);
    const array probes = take(ascending, minimum(add(count, block_ends, s), last, s), 0, s);
    const array passed = sum(less_equal(probes, target_rows, s), 1, /*keepdims=*/true, s);
    count = add(count, multiply(passed, literal(stride, int64), s), s);
  }
  return reshape(astype(count, uint32, s), targets.shape(), s);
}

}  // namespace

array inverse_cdf(const array& logits, const array& fractions, Stream s) {
  const array x = astype(logits, accumulator_of(logits.dtype()), s);
  const array peak = max(x, s);
  // An infinite logit takes all the weight, though its distance from the peak is NaN.
  const array weights =
      where(equal(x, peak, s), literal(1, x.dtype()), exp(subtract(x, peak, s), s), s);
  // In float32, rounding would give a share to categories that have none.
  const array cdf = running_sum(astype(weights, float64, s), s);
  return count_up_to(cdf, multiply(fractions, take(cdf, -1, s), s), s);
}

}  // namespace mlx_like::random

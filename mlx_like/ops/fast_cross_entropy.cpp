#include "mlx_like/ops/cast.h"
#include "mlx_like/ops/elementwise.h"
#include "mlx_like/ops/fast.h"
#include "mlx_like/ops/indexing.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/reductions.h"
#include "mlx_like/ops/views.h"

namespace mlx_like::fast {

array cross_entropy(const array& logits, const array& targets, StreamOrDevice s) {
  const Shape& shape = logits.shape();
  if (shape.empty() || targets.shape() != Shape(shape.begin(), shape.end() - 1)) {
    fail("cross_entropy", "Targets of shape ", targets.shape(), " need the shape of the logits, ",
         shape, ", without its last axis.");
  }
  if (!is_floating(logits.dtype()) || !is_integer(targets.dtype())) {
    fail("cross_entropy", "The logits are ", logits.dtype(), " and the targets ", targets.dtype(),
         ", but must be real floats and integers.");
  }
  const array wide = astype(logits, accumulator_of(logits.dtype()), s);
  const array peak = stop_gradient(max(logits, -1, /*keepdims=*/true, s), s);
  const array total = sum(exp(subtract(wide, peak, s), s), -1, /*keepdims=*/true, s);
  // Taken from `wide`, the target's −1 joins its probability before the gradient is rounded.
  const array chosen = take_along_axis(wide, expand_dims(targets, -1, s), -1, s);
  return astype(squeeze(add(log(total, s), subtract(peak, chosen, s), s), -1, s), float32, s);
}

}  // namespace mlx_like::fast

#pragma once

#include "mlx_like/array/array.h"

namespace mlx_like::random {

/// For each fraction in [0, 1), the first position, as uint32, at which the running sum of the
/// vector softmax(logits) exceeds it. The work is the categories plus the draws, not their product.
array inverse_cdf(const array& logits, const array& fractions, Stream s);

}  // namespace mlx_like::random

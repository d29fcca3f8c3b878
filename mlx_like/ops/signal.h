// Windows, differences and the Hadamard transform.
#pragma once

#include <optional>

#include "mlx_like/array/array.h"

namespace mlx_like {

/// Symmetric windows of `count` points in float32. One point is 1, and fewer give an empty array.
array bartlett(int64_t count, StreamOrDevice s = {});
array blackman(int64_t count, StreamOrDevice s = {});
array hamming(int64_t count, StreamOrDevice s = {});
array hanning(int64_t count, StreamOrDevice s = {});

/// Each element less the one before it, `n` times over. Bools give whether they differ.
array diff(const array& a, int n = 1, int axis = -1, StreamOrDevice s = {});

/// Multiplies the last axis by a Hadamard matrix and by `scale`, which defaults to 1 / √extent.
/// The extent is 1, 12, 20 or 28 times a power of two.
array hadamard_transform(const array& a, std::optional<double> scale = std::nullopt,
                         StreamOrDevice s = {});

}  // namespace mlx_like

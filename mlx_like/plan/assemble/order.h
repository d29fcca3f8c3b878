#pragma once

#include <vector>

#include "mlx_like/plan/passes/emit.h"

namespace mlx_like::plan {

/// A step that allocates no more than this runs beside its siblings, whatever memory that takes.
inline constexpr int64_t kSmallResult = int64_t{1} << 20;

/// Moves steps up from the depth-first order of the walk, as soon as their inputs exist:
///  - those that give back at least the memory that they take, or boil a large value down. So a
///    layer's weight gradient runs with that layer, and its activations can go;
///  - small siblings, which read the same value, so that a GPU can run them side by side.
///
/// The walk takes an op's inputs from the left, so in `t = term + t` it meets every term before the
/// first sum. If starting with the longest chains saves a third of the memory, that order is taken.
///
/// `bytes` has the size of each buffer that the plan allocates, and zero for the others.
void reorder(std::vector<PlacedStep>& steps, const std::vector<int64_t>& bytes,
             const std::vector<Result>& results);

}  // namespace mlx_like::plan

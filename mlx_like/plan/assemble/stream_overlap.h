#pragma once

#include <vector>

#include "mlx_like/plan/passes/emit.h"

namespace mlx_like::plan {

/// Moves steps up so that streams work side by side. A plan of one stream stays as it is.
///  - A step whose result another stream wants runs as soon as it can, with the few steps that lead
///    only to it. One that may have to wait itself does not move.
///  - A CPU stream takes what it gets from another stream in the order of arrival. There a step
///    passes no action and no step that feeds another stream, and one that waits for the other
///    stream passes only steps that wait longer for it.
///
/// So an optimizer on the CPU updates the last layer while the GPU differentiates the ones before.
/// `bytes` is as for `reorder`.
void overlap_streams(std::vector<PlacedStep>& steps, const std::vector<int64_t>& bytes);

}  // namespace mlx_like::plan

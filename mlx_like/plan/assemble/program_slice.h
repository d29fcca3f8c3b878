#pragma once

#include <functional>
#include <optional>

#include "mlx_like/plan/lower/expression.h"
#include "mlx_like/runtime/step.h"

namespace mlx_like::plan {

/// The part of a kernel that writes one buffer, with the same bits. What the kernel also stores in
/// a buffer that `can_load` is loaded from there. Nothing if that part would check an index, or
/// reduce, since another kernel may sum in another order.
std::optional<FusedStep> slice_for(const FusedStep& step, BufferId target,
                                   const std::function<bool(BufferId)>& can_load);

/// Whether the kernel fills the buffer with halves that it has widened to float32.
bool stores_widened(const FusedStep& step, BufferId target);

}  // namespace mlx_like::plan

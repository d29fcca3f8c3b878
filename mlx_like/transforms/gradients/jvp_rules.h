#pragma once

#include <optional>

#include "mlx_like/transforms/sweep/routine_rules.h"

namespace mlx_like {

/// The tangent of `y` from those of its inputs, of which at least one is present, with ops on the
/// default stream. `y` has one output, and is neither a call nor a routine.
std::optional<array> output_tangent(const array& y, const Tangents& tangents);

}  // namespace mlx_like

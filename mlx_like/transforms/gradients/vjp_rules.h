#pragma once

#include <optional>
#include <vector>

#include "mlx_like/transforms/sweep/routine_rules.h"

namespace mlx_like {

/// Turns `g`, the cotangent of `y`, into those of the inputs that are `wanted`, with ops on the
/// default stream. `y` has one output, and is no call, routine or slice.
Tangents input_cotangents(const array& y, const array& g, const std::vector<bool>& wanted);

/// If `y` gathers a part of its first input, adds `g` to that part of `sum`, the input's cotangent
/// so far. That can be done in place, at the cost of the part and not of the whole.
std::optional<array> add_to_part(const array& y, const array& g, const array& sum);

}  // namespace mlx_like

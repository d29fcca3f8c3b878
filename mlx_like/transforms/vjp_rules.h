#pragma once

#include <optional>
#include <vector>

#include "mlx_like/array/array.h"

namespace mlx_like {

/// One for each input of a node, of that input's shape and dtype. An absent one is zero.
using Cotangents = std::vector<std::optional<array>>;

/// False if no cotangent ever passes through this node.
bool is_differentiable(const Node& node);

/// Turns `g`, the cotangent of `y`, into those of the inputs that are `wanted`, with ops on the
/// default stream. `y` is any differentiable node but a call.
Cotangents input_cotangents(const array& y, const array& g, const std::vector<bool>& wanted);

/// If `y` is a part of its first input, adds `g` to that part of `sum`, the input's cotangent so
/// far. That can be done in place, at the cost of the part and not of the whole.
std::optional<array> add_to_part(const array& y, const array& g, const array& sum);

}  // namespace mlx_like

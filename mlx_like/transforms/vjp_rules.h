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

}  // namespace mlx_like

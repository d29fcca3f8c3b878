#pragma once

#include <optional>

#include "mlx_like/graph/node.h"

namespace mlx_like {

/// The shape of a node of these inputs, none of which is empty. There is none if they do not fit
/// together, or if a node of this primitive may hold an extent of the inputs that it was built for.
std::optional<Shape> implied_shape(const Primitive& primitive, Dtype dtype,
                                   const Integers& attributes, const Inputs& inputs);

}  // namespace mlx_like

#pragma once

#include <span>

#include "mlx_like/graph/transform_scope.h"
#include "mlx_like/transforms/sweep/sweep.h"

namespace mlx_like {

/// Passes the tangents of the sources, which are of this trace, on to the outputs. The sweep ends
/// at every source, also at one whose tangent is absent.
Tangents sweep_forward(const TransformScope& trace, std::span<const NodeRef> sources,
                       const Tangents& tangents, std::span<const NodeRef> outputs);

}  // namespace mlx_like

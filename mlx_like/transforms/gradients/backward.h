#pragma once

#include <span>

#include "mlx_like/graph/transform_scope.h"
#include "mlx_like/transforms/sweep/sweep.h"

namespace mlx_like {

/// Passes the outputs' cotangents back to the sources, which are of this trace. A source that is
/// listed twice gets its cotangent the first time. The sweep also ends at the constants.
Tangents sweep_backward(const TransformScope& trace, std::span<const NodeRef> outputs,
                        const Tangents& cotangents, std::span<const NodeRef> sources,
                        std::span<const NodeRef> constants = {});

}  // namespace mlx_like

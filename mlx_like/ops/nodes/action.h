#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "mlx_like/array/array.h"
#include "mlx_like/graph/action_kind.h"
#include "mlx_like/runtime/action.h"

namespace mlx_like {

/// The lazy results of an action. It runs once, when the first of them is needed. Its inputs are
/// row-major if asked, and else as they lie. `op` is the public op that errors name.
std::vector<array> apply_action(std::string_view op, std::shared_ptr<const Action> action,
                                const std::vector<array>& inputs, bool row_major_inputs,
                                const std::vector<Shape>& output_shapes,
                                const std::vector<Dtype>& output_dtypes, StreamOrDevice s,
                                ActionKind kind = ActionKind::plain);

}  // namespace mlx_like

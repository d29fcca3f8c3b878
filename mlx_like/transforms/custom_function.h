// Functions with their own rules for the transforms.
#pragma once

#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "mlx_like/transforms/function.h"

namespace mlx_like {

/// From (primals, a cotangent for each output, outputs) to a cotangent for each primal.
using VjpRule = std::function<std::vector<array>(
    const std::vector<array>&, const std::vector<array>&, const std::vector<array>&)>;

/// From (primals, tangents, the positions of those tangents' primals) to a tangent for each output.
using JvpRule = std::function<std::vector<array>(
    const std::vector<array>&, const std::vector<array>&, const std::vector<int>&)>;

/// From (inputs, their mapped axes) to (outputs, their mapped axes). An axis of -1 means none.
using VmapRule = std::function<std::pair<std::vector<array>, std::vector<int>>(
    const std::vector<array>&, const std::vector<int>&)>;

/// The function, with rules that the transforms use in its place. A transform that has none sees
/// through it. To a rule, whatever the function captures is constant.
Function custom_function(Function function, std::optional<VjpRule> vjp_rule = std::nullopt,
                         std::optional<JvpRule> jvp_rule = std::nullopt,
                         std::optional<VmapRule> vmap_rule = std::nullopt);

/// `custom_function` with only that rule.
Function custom_vjp(Function function, VjpRule rule);

}  // namespace mlx_like

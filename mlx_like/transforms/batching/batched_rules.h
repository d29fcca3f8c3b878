#pragma once

#include "mlx_like/transforms/sweep/custom_rules.h"

namespace mlx_like {

/// A custom function's rules for derivatives, for a whole batch: all the outputs, and the inputs
/// that are `mapped`, have a new first axis of this size.
std::shared_ptr<const CustomRules> batched_rules(const std::shared_ptr<const CustomRules>& rules,
                                                 const std::vector<bool>& mapped, int64_t size);

}  // namespace mlx_like

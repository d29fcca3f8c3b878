#pragma once

#include <vector>

#include "mlx_like/plan/passes/emit.h"

namespace mlx_like::plan {

/// How a step is tied to the others.
struct Ties {
  SmallVector<size_t> follows;
  bool is_action = false;
  /// It is an action, or its stream's first step to touch a leaf or another stream's result.
  bool may_wait = false;
  bool feeds_another_stream = false;
};

/// `bytes` is as for `reorder`.
std::vector<Ties> ties_of(const std::vector<PlacedStep>& steps, const std::vector<int64_t>& bytes);

}  // namespace mlx_like::plan

#pragma once

#include <vector>

#include "mlx_like/plan/lower/flatten.h"

namespace mlx_like::plan {

/// With fewer, too little is left out to repay the attempt.
inline constexpr int kMinIterations = 8;

/// The items from `begin` up to `end`, of which each is like the one `period` before it: the same
/// op, shape and dtype, with as many users. What they read may differ.
struct Repetition {
  int64_t begin;
  int64_t end;
  int64_t period;
};

/// Those of at least kMinIterations periods, which do not overlap. The longer of two nested ones is
/// taken.
std::vector<Repetition> find_repetitions(const std::vector<Item>& items);

}  // namespace mlx_like::plan

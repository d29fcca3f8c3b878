// What each routine does under the transforms. The rules are in rules/, a file to a routine.
#pragma once

#include <optional>
#include <vector>

#include "mlx_like/ops/nodes/routine.h"

namespace mlx_like {

/// One for each of some arrays, of that array's shape and dtype. An absent one is zero.
using Tangents = std::vector<std::optional<array>>;

/// A rule builds ordinary ops on the default stream, which is the node's, so the transforms compose
/// to any order. One that has no answer throws an error that names the op.
struct RoutineRules {
  /// From the outputs' cotangents, of which at least one is present, to those of the inputs that
  /// are wanted.
  Tangents (*vjp)(const RoutineUse& use, const std::vector<array>& outputs,
                  const Tangents& cotangents, const std::vector<bool>& wanted);

  /// From the inputs' tangents, of which at least one is present, to the outputs'.
  Tangents (*jvp)(const RoutineUse& use, const std::vector<array>& outputs,
                  const Tangents& tangents);

  /// The outputs with a new first axis, which is not empty. Each input that is `mapped` has it, and
  /// at least one is. `use` is of one example, and its arrays serve only for their shapes.
  std::vector<array> (*vmap)(const RoutineUse& use, const std::vector<array>& inputs,
                             const std::vector<bool>& mapped);
};

const RoutineRules& rules_of(Routine routine);

}  // namespace mlx_like

// A scheduled node lets go of what it was made from. All of this needs the scheduling lock.
#pragma once

#include <memory>
#include <vector>

#include "mlx_like/graph/node.h"

namespace mlx_like {

/// What nodes have let go of. Actions and rules hold users' objects, so they are destroyed after
/// the lock is released; the rest as a rule before, or another thread's walk would take dying
/// references for holders.
struct Detached {
  std::vector<Inputs> inputs;
  std::vector<std::shared_ptr<const BoundAction>> actions;
  std::vector<std::shared_ptr<const CustomRules>> rules;
};

/// If a trace still needs the node's inputs, it happens when the last such trace has ended.
void detach(Node& node, uint64_t oldest_trace, Detached& detached);

/// Takes the lock itself.
void detach_what_traces_have_left();

}  // namespace mlx_like

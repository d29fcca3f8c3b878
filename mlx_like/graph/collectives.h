// The order of collectives. Processes that build the same ones must run them in the same order,
// though each evaluates what it likes. So a collective is kept from when it is built, even if its
// result is dropped, and is scheduled with the first later one at the latest.
#pragma once

#include <deque>
#include <vector>

#include "mlx_like/graph/node.h"

namespace mlx_like {

bool is_collective(const Node& node);

/// Notes a collective that has just been built.
void add_collective(NodeRef node);

/// Those that have not been scheduled, oldest first. It needs the scheduling lock.
std::deque<NodeRef>& pending_collectives();

/// While it lasts, it takes the collectives that its thread builds. It serves a transform whose
/// function builds them on placeholders, where they can never run.
class CollectiveLog {
 public:
  CollectiveLog();
  ~CollectiveLog();
  CollectiveLog(const CollectiveLog&) = delete;
  CollectiveLog& operator=(const CollectiveLog&) = delete;

  /// Ends it, and returns those that have not been evaluated, oldest first.
  std::vector<NodeRef> close();

 private:
  friend void add_collective(NodeRef node);

  CollectiveLog* outer_;
  std::vector<NodeRef> nodes_;
};

}  // namespace mlx_like

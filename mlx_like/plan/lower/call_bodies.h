#pragma once

#include <deque>
#include <vector>

#include "mlx_like/graph/node.h"
#include "mlx_like/plan/key/id_table.h"

namespace mlx_like::plan {

/// What a call's body builds. Its values are numbered: the call's inputs, and then its parts.
struct CallBody {
  struct Part {
    const Node* node;
    SmallVector<uint32_t, 3> inputs;
  };

  /// Inputs come before their users.
  std::vector<Part> parts;
  uint32_t result = 0;
};

/// Builds one body for all the calls that differ only in the values of their inputs.
class CallBodies {
 public:
  /// `kept` receives the nodes. It and the calls must outlive this, and no body ever moves.
  const CallBody& of(const Node& call, std::vector<NodeRef>& kept);

 private:
  IdTable ids_;
  std::vector<const Node*> calls_;
  std::deque<CallBody> bodies_;
};

}  // namespace mlx_like::plan

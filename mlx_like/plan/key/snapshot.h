#pragma once

#include <vector>

#include "mlx_like/plan/key/walk.h"

namespace mlx_like::plan {

/// Private copies of a walk's nodes. They can be planned without the scheduling lock, whatever
/// other threads do to the originals, but not launched: the leaves have no contents.
class Snapshot {
 public:
  /// Needs the scheduling lock.
  Snapshot(const Walk& walk, const Walk::Pause& pause);

  /// The same walk over the copies. It reads no original, and so needs no lock.
  Walk over_copies(Walk walk) const;

 private:
  std::vector<NodeRef> copies_;
};

}  // namespace mlx_like::plan

#pragma once

#include <vector>

#include "mlx_like/plan/key/walk.h"

namespace mlx_like::plan {

/// A walk over private copies of another walk's nodes. It can be planned without the scheduling
/// lock, whatever other threads do to the originals, but not launched: its leaves have no contents.
class Snapshot {
 public:
  /// Needs the scheduling lock.
  explicit Snapshot(Walk original);

  const Walk& walk() const { return walk_; }

 private:
  Walk walk_;
  std::vector<NodeRef> copies_;
};

}  // namespace mlx_like::plan

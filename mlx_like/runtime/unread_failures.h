#pragma once

#include <deque>

#include "mlx_like/runtime/failure.h"
#include "mlx_like/runtime/verdict.h"

namespace mlx_like {

/// The failures of one stream, kept so that `synchronize` can report one that nobody has read.
class UnreadFailures {
 public:
  void add(FailureRef failure);
  /// Adds the verdict's failure, if it turns out to have one.
  void watch(VerdictRef verdict);

  /// Throws the oldest failure that is still unread, and forgets the others.
  void raise_first();
  void clear();

 private:
  void keep(FailureRef failure);
  void settle_verdicts();

  std::deque<FailureRef> failures_;
  std::deque<VerdictRef> verdicts_;
};

}  // namespace mlx_like

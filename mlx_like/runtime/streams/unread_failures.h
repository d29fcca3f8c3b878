#pragma once

#include <deque>

#include "mlx_like/runtime/host/failure.h"

namespace mlx_like {

class Fence;

/// A failure that is known, or known not to be, only once some work is done.
class PossibleFailure {
 public:
  virtual ~PossibleFailure() = default;

  /// A fence that must be done before it is known, or null if it is known.
  virtual std::shared_ptr<Fence> pending() = 0;
  /// Once it is known: the failure, or null.
  virtual const FailureRef& failure() const = 0;
};

/// The failures of one stream, kept so that `synchronize` can report one that nobody has read.
class UnreadFailures {
 public:
  void add(FailureRef failure);
  /// Adds its failure, if it turns out to have one.
  void watch(std::shared_ptr<PossibleFailure> possible);

  /// Throws the oldest failure that is still unread, and forgets the others.
  void raise_first();
  void clear();

 private:
  void keep(FailureRef failure);
  void settle_watched();

  std::deque<FailureRef> failures_;
  std::deque<std::shared_ptr<PossibleFailure>> watched_;
};

}  // namespace mlx_like

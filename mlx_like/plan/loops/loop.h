#pragma once

#include <vector>

#include "mlx_like/plan/loops/repetitions.h"

namespace mlx_like::plan {

/// Items that a program seems to have built in a loop, as it does a model's layers.
struct Loop {
  /// Consecutive items of each iteration, which lie side by side. The walk may split an iteration
  /// into several parts, and may meet the last iteration first.
  struct Part {
    /// In iteration 0.
    int64_t first;
    /// From an item to the same one in the next iteration.
    int64_t stride;

    int64_t length() const { return stride < 0 ? -stride : stride; }
    ItemId item(int64_t iteration, int64_t place) const {
      return static_cast<ItemId>(first + iteration * stride + place);
    }
    /// It is out of the loop's range for an item of no iteration.
    int64_t iteration_of(int64_t id) const;
  };

  std::vector<Part> parts;
  int64_t iterations = 0;

  /// The items of one iteration.
  int64_t length() const;
  /// Null for an item outside the loop.
  const Part* part_of(ItemId id) const;
};

/// Repetitions that read each other step by step, and so can be cut into the iterations of a loop.
/// That is a guess, which folding and stamping go on to check.
struct LoopGuess {
  struct Member {
    Repetition repetition;
    /// It starts where the fewest values are alive. Iteration 0 may lie anywhere.
    Loop::Part part;
    /// Whether any is alive there.
    bool hands_on;
  };

  struct Cut {
    /// The last item of an iteration counts as the next one's first. A running sum is stored by
    /// the kernel that goes on to read it, and no kernel may refer to three iterations.
    bool is_early;
    /// The iterations to leave out at each end, and how many of the others count as one.
    int64_t margin;
    int64_t factor;
  };

  std::vector<Member> members;

  Loop cut(const Cut& how) const;
};

std::vector<LoopGuess> guess_loops(const std::vector<Item>& items);

}  // namespace mlx_like::plan

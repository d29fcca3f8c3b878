#pragma once

#include <vector>

#include "mlx_like/transforms/sweep/sweep.h"

namespace mlx_like {

/// Arrays for all the examples of a vmap. One that is mapped has the examples along a new first
/// axis, and any other is the same for them all.
struct Batch {
  /// The array with that axis, whether it is mapped or not.
  array full(size_t i) const;
  Arrays all_full() const;

  int64_t size;
  Arrays arrays;
  std::vector<bool> mapped;
};

/// The shape with a first axis of this size.
Shape batched_shape(int64_t size, const Shape& shape);

/// A node's values for all the examples, from its inputs', of which at least one is mapped. Ops run
/// on the default stream. The node has one output, and is no alias, call or routine.
array batched_output(const Node& node, const Batch& inputs);

}  // namespace mlx_like

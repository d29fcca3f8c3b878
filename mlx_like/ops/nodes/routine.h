#pragma once

#include <vector>

#include "mlx_like/array/array.h"
#include "mlx_like/graph/routine_node.h"

namespace mlx_like {

/// One use of a backend's routine. No input or output may be empty.
struct RoutineUse {
  struct Input {
    array value;
    OperandLayout layout_wanted = OperandLayout::row_major;
  };
  struct Output {
    Shape shape;
    Dtype dtype;
  };

  /// The use that a routine node records.
  static RoutineUse of(const Node& node);

  /// Adds the nodes. The outputs share their memory, so one that is kept keeps all.
  std::vector<array> apply(StreamOrDevice s) const;

  Routine routine;
  /// Part of a plan's structure: see `words_of`.
  Words options;
  SmallVector<Input, 6> inputs;
  SmallVector<Output, 3> outputs;
  /// Numbers that may change from run to run of one plan, as extents do.
  Integers parameters = {};
};

/// All the outputs of a routine node.
std::vector<array> outputs_of_routine(const NodeRef& node);

}  // namespace mlx_like

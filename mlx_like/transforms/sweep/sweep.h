// What the transforms' sweeps over a graph share.
#pragma once

#include <optional>
#include <vector>

#include "mlx_like/transforms/sweep/routine_rules.h"

namespace mlx_like {

using Arrays = std::vector<array>;

Inputs nodes_of(const Arrays& arrays);

/// With zeros like its array in place of each absent tangent.
Arrays or_zeros(const Tangents& tangents, const Arrays& arrays);

/// False if no derivative ever passes between a node and this input, whatever rules a user gives.
bool carries_derivative(const Node& node, size_t input);

/// Whether the node is one of the outputs of a routine, an action or a custom function. Its last
/// input then stands for them all, and its attribute is its number.
bool is_numbered_output(const Node& node);

/// Rules are written for the default stream, so this makes that the stream of each node in turn.
class StreamOfNodes {
 public:
  void follow(const Node& node);

 private:
  Stream current_;
  std::optional<StreamContext> context_;
};

}  // namespace mlx_like

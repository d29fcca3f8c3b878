// What a file calls each kind of node, and its attributes and parameters.
#pragma once

#include "mlx_like/graph/node.h"
#include "mlx_like/io/functions/named_graph.h"

namespace mlx_like::functions {

struct NamedNode {
  /// Empty if the node is no op of its own: an alias, one of several outputs, or a call whose body
  /// takes its place.
  std::string name;
  Options options;
  Inputs inputs;
  std::vector<ValueType> outputs;
};

/// The node is pending, and is no action.
NamedNode name_node(const Node& node);

/// Such a node has no name, and its one named input is the commit.
bool is_result_of_commit(const Node& node);

}  // namespace mlx_like::functions

#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "mlx_like/base/address_map.h"
#include "mlx_like/graph/transform_scope.h"

namespace mlx_like {

/// The part of a graph that leads from some sources to some outputs, as a transform visits it.
class Subgraph {
 public:
  static constexpr uint32_t kAbsent = UINT32_MAX;
  using Follows = bool (*)(const Node& node, size_t input);

  /// The walk ends at the sources and the constants, and takes only the edges that it `follows`. It
  /// lists raw pointers, so the outputs and the trace must outlive it.
  Subgraph(const TransformScope& trace, std::span<const NodeRef> outputs,
           std::span<const NodeRef> sources, std::span<const NodeRef> constants, Follows follows);

  /// The sources, and then each node that depends on one, after its inputs.
  const std::vector<Node*>& nodes() const { return nodes_; }
  /// How many distinct sources there are.
  size_t source_count() const { return source_count_; }

  /// A node's place in `nodes`, or kAbsent.
  uint32_t position(const NodeRef& node) const {
    const uint32_t* found = positions_.find(node.get());
    return found != nullptr ? *found : kAbsent;
  }
  /// The same for a node's input, which is absent also if that edge is not followed.
  uint32_t position(const Node& node, size_t input) const {
    return follows_(node, input) ? position(node.inputs[input]) : kAbsent;
  }

 private:
  void add_if_dependent(Node* node);

  Follows follows_;
  std::vector<Node*> nodes_;
  size_t source_count_ = 0;
  AddressMap<uint32_t> positions_;
};

}  // namespace mlx_like

#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include "mlx_like/graph/trace.h"

namespace mlx_like {

/// The part of a graph that leads from some sources to some outputs, as a transform visits it.
class Subgraph {
 public:
  static constexpr uint32_t kAbsent = UINT32_MAX;

  /// The walk ends at the sources and the constants, and at nodes that `passes` refuses. It lists
  /// raw pointers, so the outputs and the trace must outlive it.
  Subgraph(const Trace& trace, std::span<const NodeRef> outputs, std::span<const NodeRef> sources,
           std::span<const NodeRef> constants, bool (*passes)(const Node&));

  /// The sources, and then each node that depends on one, after its inputs.
  const std::vector<Node*>& nodes() const { return nodes_; }
  /// How many distinct sources there are.
  size_t source_count() const { return source_count_; }

  /// A node's place in `nodes`, or kAbsent.
  uint32_t position(const NodeRef& node) const;

 private:
  void add_if_dependent(Node* node);

  std::vector<Node*> nodes_;
  size_t source_count_ = 0;
  std::unordered_map<const Node*, uint32_t> positions_;
};

}  // namespace mlx_like

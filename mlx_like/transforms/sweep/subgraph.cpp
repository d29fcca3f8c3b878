#include "mlx_like/transforms/sweep/subgraph.h"

#include "mlx_like/base/prefetch.h"

namespace mlx_like {

Subgraph::Subgraph(const TransformScope& trace, std::span<const NodeRef> outputs,
                   std::span<const NodeRef> sources, std::span<const NodeRef> constants,
                   Follows follows)
    : follows_(follows) {
  for (const NodeRef& source : sources) {
    if (positions_.add(source.get(), nodes_.size())) nodes_.push_back(source.get());
  }
  source_count_ = nodes_.size();
  for (const NodeRef& constant : constants) positions_.add(constant.get(), kAbsent);

  struct Visit {
    Node* node;
    size_t next_input;
  };
  std::vector<Visit> path;
  const auto enter = [&](const NodeRef& node) {
    if (trace.may_reach(*node) && positions_.add(node.get(), kAbsent)) {
      for (const NodeRef& input : node->inputs) prefetch(*input);
      path.push_back({node.get(), 0});
    }
  };
  for (const NodeRef& output : outputs) {
    enter(output);
    while (!path.empty()) {
      Visit& visit = path.back();
      if (visit.next_input < visit.node->inputs.size()) {
        const size_t input = visit.next_input++;
        if (follows(*visit.node, input)) enter(visit.node->inputs[input]);
      } else {
        add_if_dependent(visit.node);
        path.pop_back();
      }
    }
  }
}

void Subgraph::add_if_dependent(Node* node) {
  for (size_t input = 0; input < node->inputs.size(); ++input) {
    if (position(*node, input) == kAbsent) continue;
    positions_.at(node) = nodes_.size();
    nodes_.push_back(node);
    return;
  }
}

}  // namespace mlx_like

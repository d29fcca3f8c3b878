#include "mlx_like/transforms/subgraph.h"

#include <algorithm>

namespace mlx_like {

Subgraph::Subgraph(const Trace& trace, std::span<const NodeRef> outputs,
                   std::span<const NodeRef> sources, std::span<const NodeRef> constants,
                   bool (*passes)(const Node&)) {
  for (const NodeRef& source : sources) {
    if (positions_.emplace(source.get(), nodes_.size()).second) nodes_.push_back(source.get());
  }
  source_count_ = nodes_.size();
  for (const NodeRef& constant : constants) positions_.emplace(constant.get(), kAbsent);

  struct Visit {
    Node* node;
    size_t next_input;
  };
  std::vector<Visit> path;
  const auto enter = [&](const NodeRef& node) {
    if (trace.may_reach(*node) && passes(*node) && positions_.emplace(node.get(), kAbsent).second) {
      path.push_back({node.get(), 0});
    }
  };
  for (const NodeRef& output : outputs) {
    enter(output);
    while (!path.empty()) {
      Visit& visit = path.back();
      if (visit.next_input < visit.node->inputs.size()) {
        enter(visit.node->inputs[visit.next_input++]);
      } else {
        add_if_dependent(visit.node);
        path.pop_back();
      }
    }
  }
}

uint32_t Subgraph::position(const NodeRef& node) const {
  const auto found = positions_.find(node.get());
  return found == positions_.end() ? kAbsent : found->second;
}

void Subgraph::add_if_dependent(Node* node) {
  const auto is_listed = [this](const NodeRef& input) { return position(input) != kAbsent; };
  if (std::none_of(node->inputs.begin(), node->inputs.end(), is_listed)) return;
  positions_[node] = nodes_.size();
  nodes_.push_back(node);
}

}  // namespace mlx_like

#include "mlx_like/plan/key/snapshot.h"

#include <utility>

#include "mlx_like/base/prefetch.h"
#include "mlx_like/graph/function_call.h"

namespace mlx_like::plan {
namespace {

NodeRef copy_without_inputs(const Node& node) {
  NodeRef copy = make_bare_node(*node.primitive, node.dtype, node.stream);
  copy->trace = node.trace;
  copy->shape = node.shape;
  copy->attributes = node.attributes;
  copy->parameters = node.parameters;
  copy->origin = node.origin;
  return copy;
}

}  // namespace

Snapshot::Snapshot(const Walk& walk, const Walk::Pause& pause) {
  constexpr size_t kLookahead = 6;
  constexpr size_t kCopiesBetweenPauses = 512;
  copies_.reserve(walk.entries.size());
  for (const Walk::Entry& entry : walk.entries) {
    const size_t place = copies_.size();
    if (place % kCopiesBetweenPauses == kCopiesBetweenPauses - 1) pause();
    if (place + kLookahead < walk.entries.size()) prefetch(*walk.entries[place + kLookahead].node);
    const Node& node = *entry.node;
    const FunctionCall* call = as_function_call(node);
    NodeRef copy = call != nullptr ? copy_of_call(*call) : copy_without_inputs(node);
    copy->walk_index = node.walk_index;
    if (!entry.is(Walk::kLeaf)) {
      for (const NodeRef& input : node.inputs)
        copy->inputs.push_back(input->is_literal() ? input : copies_[input->walk_index]);
    }
    copies_.push_back(std::move(copy));
  }
}

Walk Snapshot::over_copies(Walk walk) const {
  for (size_t place = 0; place < copies_.size(); ++place) {
    Walk::Entry& entry = walk.entries[place];
    entry.node = copies_[place].get();
    entry.contents = nullptr;
    entry.updater = nullptr;
  }
  return walk;
}

}  // namespace mlx_like::plan

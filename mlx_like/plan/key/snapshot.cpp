#include "mlx_like/plan/key/snapshot.h"

#include <new>
#include <utility>

#include "mlx_like/graph/function_call.h"

namespace mlx_like::plan {
namespace {

/// `make_node` would list a foreign stream's node, and might expand a call.
NodeRef copy_without_inputs(const Node& node) {
  return NodeRef(new (take_block(sizeof(Node))) Node{.dtype = node.dtype,
                                                     .primitive = node.primitive,
                                                     .stream = node.stream,
                                                     .trace = node.trace,
                                                     .shape = node.shape,
                                                     .inputs = {},
                                                     .attributes = node.attributes,
                                                     .parameters = node.parameters,
                                                     .origin = node.origin});
}

}  // namespace

Snapshot::Snapshot(Walk original) : walk_(std::move(original)) {
  copies_.reserve(walk_.entries.size());
  for (Walk::Entry& entry : walk_.entries) {
    const Node& node = *entry.node;
    const FunctionCall* call = as_function_call(node);
    NodeRef copy = call != nullptr ? copy_of_call(*call) : copy_without_inputs(node);
    copy->walk_index = node.walk_index;
    if (!entry.is(Walk::kLeaf)) {
      for (const NodeRef& input : node.inputs)
        copy->inputs.push_back(input->is_literal() ? input : copies_[input->walk_index]);
    }
    entry.node = copy.get();
    entry.contents = nullptr;
    entry.updater = nullptr;
    copies_.push_back(std::move(copy));
  }
}

}  // namespace mlx_like::plan

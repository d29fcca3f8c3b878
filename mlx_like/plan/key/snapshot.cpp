#include "mlx_like/plan/key/snapshot.h"

#include <new>
#include <utility>

namespace mlx_like::plan {

Snapshot::Snapshot(Walk original) : walk_(std::move(original)) {
  copies_.reserve(walk_.entries.size());
  for (Walk::Entry& entry : walk_.entries) {
    const Node& node = *entry.node;
    // `make_node` would list a foreign stream's node, and might expand a call.
    NodeRef copy(new (take_block(sizeof(Node))) Node{.dtype = node.dtype,
                                                     .primitive = node.primitive,
                                                     .stream = node.stream,
                                                     .walk_index = node.walk_index,
                                                     .trace = node.trace,
                                                     .shape = node.shape,
                                                     .inputs = {},
                                                     .attributes = node.attributes,
                                                     .parameters = node.parameters,
                                                     .origin = node.origin});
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

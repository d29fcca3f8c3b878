// The pending nodes of foreign streams, which must be evaluated before their scope ends.
#pragma once

#include <vector>

#include "mlx_like/graph/node.h"

namespace mlx_like {

/// A reference from a list that holds none, under Lock::live_nodes. Null if another thread is about
/// to destroy the node.
NodeRef revive(Node& node);

void list_node(Node& node);
void unlist_node(Node& node);

/// Of the pending nodes that this thread has built on the stream, those that anything else refers
/// to.
std::vector<NodeRef> live_results_of(const Stream& stream);

}  // namespace mlx_like

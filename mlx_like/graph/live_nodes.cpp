#include "mlx_like/graph/live_nodes.h"

#include <algorithm>
#include <thread>
#include <unordered_map>

#include "mlx_like/graph/found_nodes.h"
#include "mlx_like/runtime/host/locks.h"

namespace mlx_like {
namespace {

struct Built {
  /// In the order of building, which is the order in which the work is queued.
  uint64_t number;
  std::thread::id by;
};

struct Listing {
  std::unordered_map<Node*, Built> nodes;
  uint64_t count = 0;
};

Listing& listing() {
  static auto* const instance = new Listing;
  return *instance;
}

std::vector<NodeRef> pending_nodes_of(const Stream& stream) {
  std::vector<std::pair<uint64_t, NodeRef>> numbered;
  {
    const auto lock = locked(Lock::live_nodes);
    for (const auto& [node, built] : listing().nodes) {
      if (built.by != std::this_thread::get_id() || node->stream != stream) continue;
      if (NodeRef alive = revive(*node)) numbered.emplace_back(built.number, std::move(alive));
    }
  }
  std::ranges::sort(numbered, {}, &std::pair<uint64_t, NodeRef>::first);
  std::vector<NodeRef> nodes;
  nodes.reserve(numbered.size());
  for (auto& entry : numbered) nodes.push_back(std::move(entry.second));
  return nodes;
}

}  // namespace

NodeRef revive(Node& node) {
  uint32_t count = node.references.load();
  while (count > 0 && !node.references.compare_exchange_weak(count, count + 1)) {
  }
  if (count == 0) return {};
  NodeRef reference(&node);
  --node.references;
  return reference;
}

void list_node(Node& node) {
  const auto lock = locked(Lock::live_nodes);
  listing().nodes.emplace(&node, Built{listing().count++, std::this_thread::get_id()});
  node.is_listed = true;
}

void unlist_node(Node& node) {
  const auto lock = locked(Lock::live_nodes);
  listing().nodes.erase(&node);
  node.is_listed = false;
}

std::vector<NodeRef> live_results_of(const Stream& stream) {
  std::vector<NodeRef> nodes;
  std::vector<NodeRef> results;
  const auto lock = locked(Lock::scheduling);
  nodes = pending_nodes_of(stream);
  std::unordered_map<const Node*, uint32_t> edges;
  for (const NodeRef& node : nodes) {
    for (const NodeRef& input : node->inputs) ++edges[input.get()];
  }
  for (const NodeRef& node : nodes) {
    if (node->references > edges[node.get()] + 1) results.push_back(node);
  }
  found_nodes_kept += results.size();
  return results;
}

}  // namespace mlx_like

#include "mlx_like/graph/collectives.h"

#include "mlx_like/runtime/action.h"
#include "mlx_like/runtime/host/locks.h"

namespace mlx_like {
namespace {

thread_local CollectiveLog* open_log = nullptr;

}  // namespace

bool is_collective(const Node& node) {
  return node.action && node.action->action->role() != Action::Role::local;
}

void add_collective(NodeRef node) {
  if (open_log != nullptr) return open_log->nodes_.push_back(std::move(node));
  const auto lock = locked(Lock::scheduling);
  pending_collectives().push_back(std::move(node));
}

std::deque<NodeRef>& pending_collectives() {
  static auto* const nodes = new std::deque<NodeRef>;
  return *nodes;
}

CollectiveLog::CollectiveLog() : outer_(std::exchange(open_log, this)) {}

CollectiveLog::~CollectiveLog() { open_log = outer_; }

std::vector<NodeRef> CollectiveLog::close() {
  open_log = outer_;
  std::erase_if(nodes_, [](const NodeRef& node) { return node->contents.load() != nullptr; });
  return std::move(nodes_);
}

}  // namespace mlx_like

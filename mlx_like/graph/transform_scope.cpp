#include "mlx_like/graph/transform_scope.h"

#include <algorithm>
#include <limits>
#include <set>

#include "mlx_like/graph/detaching.h"
#include "mlx_like/graph/found_nodes.h"
#include "mlx_like/runtime/host/locks.h"

namespace mlx_like {
namespace {

constexpr uint64_t kNone = std::numeric_limits<uint64_t>::max();

struct ActiveScopes {
  uint64_t newest = 0;
  std::set<uint64_t> ids;
  std::atomic<uint64_t> oldest = kNone;
};

ActiveScopes& active() {
  static auto* const instance = new ActiveScopes;
  return *instance;
}

thread_local uint64_t outermost_of_thread = kNone;
thread_local uint64_t extent_uses = 0;

bool is_spent_tracer(const Node& node) {
  return node.primitive == &primitives::alias && node.trace < active().oldest &&
         node.contents.load() == nullptr;
}

/// A module keeps the tracers that it is given. One that nothing evaluates would otherwise gain a
/// link on each call.
NodeRef without_spent_tracers(NodeRef value) {
  if (!is_spent_tracer(*value)) return value;
  // Another thread's evaluation could drop the inputs.
  const auto lock = locked(Lock::scheduling);
  Node* node = value.get();
  while (is_spent_tracer(*node) && node->inputs.size() == 1) node = node->inputs[0].get();
  ++found_nodes_kept;
  return NodeRef(node);
}

}  // namespace

TransformScope::TransformScope() : outer_claim_(claiming_trace()) {
  ActiveScopes& traces = active();
  const auto lock = locked(Lock::traces);
  id_ = ++traces.newest;
  traces.ids.insert(id_);
  traces.oldest = *traces.ids.begin();
  outermost_ = outermost_of_thread = std::min(outermost_of_thread, id_);
}

TransformScope::~TransformScope() {
  claiming_trace() = outer_claim_;
  if (outermost_ == id_) outermost_of_thread = kNone;
  {
    ActiveScopes& traces = active();
    const auto lock = locked(Lock::traces);
    traces.ids.erase(id_);
    traces.oldest = traces.ids.empty() ? kNone : *traces.ids.begin();
    if (traces.oldest < id_) return;
  }
  detach_what_traces_have_left();
}

NodeRef TransformScope::tracer(NodeRef value) const {
  value = without_spent_tracers(std::move(value));
  const Node& node = *value;
  NodeRef alias =
      make_node(primitives::alias, node.shape, node.dtype, to_stream({}), {std::move(value)});
  alias->trace = std::max(alias->trace, id_);
  return alias;
}

NodeRef TransformScope::placeholder(Shape shape, Dtype dtype) const {
  NodeRef node = make_node(primitives::input, std::move(shape), dtype, {}, {});
  node->trace = id_;
  return node;
}

void TransformScope::claim_new_nodes() const { claiming_trace() = id_; }

uint64_t TransformScope::oldest_active() { return active().oldest; }

bool TransformScope::any_is_active() { return active().oldest != kNone; }

void note_use_of_extents() { ++extent_uses; }

uint64_t uses_of_extents() { return extent_uses; }

}  // namespace mlx_like

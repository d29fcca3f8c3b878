#include "mlx_like/graph/detaching.h"

#include "mlx_like/graph/function_call.h"
#include "mlx_like/graph/live_nodes.h"
#include "mlx_like/graph/transform_scope.h"
#include "mlx_like/runtime/host/locks.h"

namespace mlx_like {
namespace {

std::vector<NodeRef>& kept_for_traces() {
  static auto* const nodes = new std::vector<NodeRef>;
  return *nodes;
}

}  // namespace

void detach(Node& node, uint64_t oldest_trace, Detached& detached) {
  if (node.action) detached.actions.push_back(node.action);
  if (node.rules) detached.rules.push_back(node.rules);
  if (node.is_listed) unlist_node(node);
  if (node.trace >= oldest_trace) {
    kept_for_traces().emplace_back(&node);
    return;
  }
  detached.inputs.push_back(std::move(node.inputs));
  // The device stays for `device_of`, and for exporting an empty array, which has no memory.
  const Device device = std::exchange(node.stream, {}).device;
  node.stream.device = device;
  node.action.reset();
  node.rules.reset();
  if (FunctionCall* call = as_function_call(node)) call->function.reset();
}

void detach_what_traces_have_left() {
  Detached detached;
  const auto lock = locked(Lock::scheduling);
  const uint64_t oldest_trace = TransformScope::oldest_active();
  for (const NodeRef& node : std::exchange(kept_for_traces(), {})) {
    detach(*node, oldest_trace, detached);
  }
  detached.inputs.clear();
}

}  // namespace mlx_like

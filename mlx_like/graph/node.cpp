#include "mlx_like/graph/node.h"

#include <algorithm>
#include <cstring>

#include "mlx_like/base/prefetch.h"
#include "mlx_like/graph/contents.h"
#include "mlx_like/graph/function_call.h"
#include "mlx_like/graph/live_nodes.h"
#include "mlx_like/graph/open_calls.h"
#include "mlx_like/graph/transform_scope.h"
#include "mlx_like/runtime/debug.h"

namespace mlx_like {
namespace {

thread_local uint64_t claim = 0;

/// The call whose body the thread is building.
thread_local const Node* expanding = nullptr;

/// The planner makes inputs and bodies under its lock, where the provider must not run.
const char* origin_for(const Node& node) {
  if (expanding != nullptr) return expanding->origin;
  return node.stream.state() != nullptr ? debug::origin() : nullptr;
}

/// Once this is inlined, filling in the node's empty lists costs no more than constructing them.
[[gnu::always_inline]] inline Node* new_node(const Primitive& primitive, Dtype dtype,
                                             Stream& stream) {
  // Braces would zero all of it first.
  Node* node = new (take_block(sizeof(Node))) Node;
  node->dtype = dtype;
  node->primitive = &primitive;
  node->stream = std::move(stream);
  return node;
}

}  // namespace

uint64_t& claiming_trace() { return claim; }

bool is_expanding_call() { return expanding != nullptr; }

NodeRef make_bare_node(const Primitive& primitive, Dtype dtype, Stream stream) {
  return NodeRef::to_new(new_node(primitive, dtype, stream));
}

NodeRef make_node(const Primitive& primitive, Shape shape, Dtype dtype, Stream stream,
                  Inputs inputs, Integers attributes, Integers parameters) {
  uint64_t trace = stream.state() != nullptr ? claim : 0;
  for (const NodeRef& input : inputs) trace = std::max(trace, input->trace);
  NodeRef node = NodeRef::to_new(new_node(primitive, dtype, stream));
  node->trace = trace;
  node->shape = std::move(shape);
  node->inputs = std::move(inputs);
  node->attributes = std::move(attributes);
  node->parameters = std::move(parameters);
  if (debug::mode() != debug::Mode::off) {
    node->origin = origin_for(*node);
  } else if (primitive.kind == Primitive::Kind::call && expanding == nullptr &&
             OpenCalls::are_on() && trace >= TransformScope::oldest_active()) {
    return expand_call(*node, node->inputs);
  }
  const StreamState* state = node->stream.state();
  if (state != nullptr && state->is_foreign) list_node(*node);
  return node;
}

NodeRef make_literal(const void* value, Dtype dtype) {
  int64_t bits = 0;
  std::memcpy(&bits, value, size_of(dtype));
  return make_node(primitives::literal, {}, dtype, {}, {}, {}, {bits});
}

NodeRef expand_call(const Node& call, Inputs inputs) {
  struct Expansion {
    const Node* outer;
    ~Expansion() { expanding = outer; }
  };
  const Expansion expansion{std::exchange(expanding, &call)};
  const NodeRef stand_in = make_node(*call.primitive, call.shape, call.dtype, call.stream,
                                     std::move(inputs), call.attributes);
  return call.primitive->body(*stand_in);
}

void NodeRef::destroy(Node* node) {
  SmallVector<Node*, 16> doomed{node};
  while (!doomed.empty()) {
    node = doomed.back();
    doomed.pop_back();
    if (node->is_listed) unlist_node(*node);
    if (node->primitive == &primitives::function_result) forget_result(*node);
    // An atomic update waits for its line before the next one starts.
    for (const NodeRef& input : node->inputs) prefetch(*input);
    for (NodeRef& input : node->inputs) {
      Node* released = std::exchange(input.node_, nullptr);
      if (released->references.fetch_sub(1, std::memory_order_acq_rel) == 1) {
        doomed.push_back(released);
      }
    }
    delete node->contents.load(std::memory_order_relaxed);
    if (FunctionCall* call = as_function_call(*node)) {
      call->~FunctionCall();
      give_block(call, sizeof(FunctionCall));
    } else {
      node->~Node();
      give_block(node, sizeof(Node));
    }
  }
}

}  // namespace mlx_like

// The values of the graph, to which arrays refer.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>

#include "mlx_like/base/dtype.h"
#include "mlx_like/base/shape.h"
#include "mlx_like/graph/primitive.h"
#include "mlx_like/runtime/stream.h"

namespace mlx_like {

struct BoundAction;
struct Contents;
struct CustomRules;

/// A counted reference to a node. The count tells the planner which values someone still holds.
class NodeRef {
 public:
  /// No node.
  NodeRef() = default;
  /// Adds a reference to a node that is alive.
  explicit NodeRef(Node* node);
  NodeRef(const NodeRef& other) : NodeRef(other.node_) {}
  NodeRef(NodeRef&& other) noexcept : node_(std::exchange(other.node_, nullptr)) {}
  NodeRef& operator=(NodeRef other) noexcept {
    std::swap(node_, other.node_);
    return *this;
  }
  ~NodeRef();

  /// The first reference to a new node, which no other thread can see yet.
  static NodeRef to_new(Node* node);

  /// As for a shared pointer.
  Node* get() const { return node_; }
  Node* operator->() const { return node_; }
  Node& operator*() const { return *node_; }
  explicit operator bool() const { return node_ != nullptr; }

 private:
  /// Destroys a node that has no reference left, and without recursion all that only it held.
  static void destroy(Node* node);

  Node* node_ = nullptr;
};

/// Moving one leaves the count as it is, and nothing points at it.
template <>
inline constexpr bool kMovesAsBytes<NodeRef> = true;

/// A node's operands.
using Inputs = SmallVector<NodeRef, 3>;
/// Its attributes, or its parameters.
using Integers = SmallVector<int64_t, 2>;

/// One value of the graph. Evaluation gives it contents, and drops its inputs, stream, action and
/// rules. What is read of an evaluated one ends with its shape, so that it takes few cache lines.
struct Node {
  std::atomic<uint32_t> references = 0;
  Dtype dtype;
  /// In the list of live_nodes.h.
  bool is_listed = false;
  /// Owned. Set once, when the node is scheduled, which is before its data is ready.
  std::atomic<Contents*> contents = nullptr;
  const Primitive* primitive;
  Stream stream;
  /// Scratch for the planner's walk, under the graph's lock: a position in its list.
  uint32_t walk_index = 0;
  /// The newest trace (transform_scope.h) that this value depends on, or zero.
  uint64_t trace = 0;
  Shape shape;
  Inputs inputs;
  Integers attributes;
  Integers parameters;
  std::shared_ptr<const BoundAction> action = nullptr;
  /// For a junction: how the transforms treat it.
  std::shared_ptr<const CustomRules> rules = nullptr;
  /// In the debug mode, where the user's program built it. The text lasts as long as the process.
  const char* origin = nullptr;

  /// Whether it is one number that kernels get by value.
  bool is_literal() const { return primitive == &primitives::literal; }
};

/// A pending node. It checks nothing: the ops do that.
NodeRef make_node(const Primitive& primitive, Shape shape, Dtype dtype, Stream stream,
                  Inputs inputs, Integers attributes = {}, Integers parameters = {});

/// A node of rank 0 with no inputs, for the caller to fill in. Unlike `make_node`, it claims it for
/// no trace, lists it for no foreign stream, and opens no call.
NodeRef make_bare_node(const Primitive& primitive, Dtype dtype, Stream stream);

/// A literal with the element at `value`, which is of `dtype`.
NodeRef make_literal(const void* value, Dtype dtype);

/// What a call's body builds from these inputs, which stand for the call's own.
NodeRef expand_call(const Node& call, Inputs inputs);

inline NodeRef::NodeRef(Node* node) : node_(node) {
  if (node_ != nullptr) node_->references.fetch_add(1, std::memory_order_relaxed);
}

/// No other thread can see the node yet, so its count needs no atomic update.
inline NodeRef NodeRef::to_new(Node* node) {
  node->references.store(1, std::memory_order_relaxed);
  NodeRef first;
  first.node_ = node;
  return first;
}

inline NodeRef::~NodeRef() {
  if (node_ != nullptr && node_->references.fetch_sub(1, std::memory_order_acq_rel) == 1) {
    destroy(node_);
  }
}

}  // namespace mlx_like

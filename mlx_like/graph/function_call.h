// A function's operations as one node. No transform ever meets one: under a transform, a function
// builds its operations instead. The planner looks inside, so kernels fuse across a call.
#pragma once

#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "mlx_like/graph/function.h"

namespace mlx_like {

namespace primitives {
/// Its node is a FunctionCall: the function's one result, or else a node with no elements.
inline constexpr Primitive function{"function", Primitive::Kind::call};
/// One of several results. Attribute: its place among them. Its input is the call, or once that
/// has been opened, the result's own node.
inline constexpr Primitive function_result{"function_result", Primitive::Kind::alias};
}  // namespace primitives

struct FunctionCall : Node {
  /// Null once the node has been evaluated.
  std::shared_ptr<const GraphFunction> function;
  /// If there are several: those that are alive, under Lock::live_nodes.
  SmallVector<Node*, 1> results;
};

inline FunctionCall* as_function_call(Node& node) {
  return node.primitive == &primitives::function ? static_cast<FunctionCall*>(&node) : nullptr;
}
inline const FunctionCall* as_function_call(const Node& node) {
  return as_function_call(const_cast<Node&>(node));
}

/// What a function's slot stands for, given the nodes of its arguments and first operations.
inline NodeRef node_in(const GraphFunction& function, GraphFunction::Slot slot,
                       std::span<Node* const> arguments, std::span<const NodeRef> operations) {
  if (slot.table == GraphFunction::kArguments) return NodeRef(arguments[slot.index]);
  return (slot.table == GraphFunction::kLiterals ? function.literals() : operations)[slot.index];
}

/// Whether the calling thread is building the body of a library's call.
bool is_expanding_call();

/// False if a transform, such a body, the debug mode or another framework's stream must see each
/// operation.
bool may_call(std::span<Node* const> arguments, const Stream& stream);

/// The outputs of a plain function. One that has a single operation gives that operation's node.
Inputs call_function(const std::shared_ptr<const GraphFunction>& function,
                     std::span<Node* const> arguments, const Stream& stream);

/// The call with no inputs, and no result alive, for a private copy of a graph.
NodeRef copy_of_call(const FunctionCall& call);

// The rest needs the scheduling lock, unless the nodes are private.

/// A new node for each of the function's operations, on the call's inputs.
std::vector<NodeRef> operations_of(const FunctionCall& call);

/// Shows a graph as if the program had built the operations of each call, and changes nothing.
class CallViewer {
 public:
  /// The operation that a pending call or result stands for, and else the node itself.
  Node* see(const NodeRef& node);

 private:
  std::unordered_map<const FunctionCall*, std::vector<NodeRef>> operations_;
};

/// Makes each of several results depend on its own operations alone, so that it can be evaluated
/// without the others. What it adds to `leftovers` may be the last reference to a user's object.
void open_call(FunctionCall& call, std::vector<NodeRef>& leftovers);

/// For a result that is being destroyed. It needs no lock.
void forget_result(const Node& result);

}  // namespace mlx_like

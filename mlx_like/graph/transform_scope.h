#pragma once

#include <cstdint>

#include "mlx_like/graph/node.h"

namespace mlx_like {

/// The time during which a transform records a function. While it lasts, every node that depends
/// on one of its tracers keeps its inputs, even if it is evaluated, and any thread may read them.
/// The traces of one thread nest.
class TransformScope {
 public:
  TransformScope();
  ~TransformScope();
  TransformScope(const TransformScope&) = delete;
  TransformScope& operator=(const TransformScope&) = delete;

  /// A fresh alias of the value, to give to the recorded function.
  NodeRef tracer(NodeRef value) const;
  /// A tracer that has no value, so that evaluating whatever depends on it throws.
  NodeRef placeholder(Shape shape, Dtype dtype) const;

  /// From now on every op of this thread belongs to the trace, whatever it depends on.
  void claim_new_nodes() const;

  /// False if the node cannot depend on a tracer of this trace. Its inputs must then not be read,
  /// since another thread's evaluation may be dropping them.
  bool may_reach(const Node& node) const { return node.trace >= id_; }
  /// The same for the traces that this one is nested in.
  bool enclosing_may_reach(const Node& node) const {
    return outermost_ < id_ && node.trace >= outermost_;
  }

  /// Nodes whose `trace` is at least this must keep their inputs.
  static uint64_t oldest_active();
  /// If not, no transform will ever visit a node that is built now.
  static bool any_is_active();

 private:
  uint64_t id_;
  uint64_t outermost_;
  uint64_t outer_claim_;
};

/// The least `trace` of the ops that the calling thread builds.
uint64_t& claiming_trace();

/// An op calls this when extents decide what it builds and no node shows that, as when a reshape
/// returns its input. It tells a shapeless `compile` that the graph serves no other shapes.
void note_use_of_extents();
/// How often the calling thread has called that.
uint64_t uses_of_extents();

}  // namespace mlx_like

#pragma once

#include <cstdint>

#include "mlx_like/graph/node.h"

namespace mlx_like {

/// The time during which a transform records a function. While it lasts, every node that depends
/// on one of its tracers keeps its inputs, even if it is evaluated, and any thread may read them.
class Trace {
 public:
  Trace();
  ~Trace();
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;

  /// A fresh alias of the value, to give to the recorded function.
  NodeRef tracer(NodeRef value) const;

  /// False if the node cannot depend on a tracer of this trace. Its inputs must then not be read,
  /// since another thread's evaluation may be dropping them.
  bool may_reach(const Node& node) const { return node.trace >= id_; }

  /// Nodes whose `trace` is at least this must keep their inputs.
  static uint64_t oldest_active();

 private:
  uint64_t id_;
};

}  // namespace mlx_like

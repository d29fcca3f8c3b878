#include <span>

#include "mlx_like/graph/ties.h"
#include "mlx_like/plan/lower/lowering.h"

namespace mlx_like::plan {
namespace {

/// A copy of the value, by a kernel that also reads an element of `load`, and so waits for it.
ExprId copied_after(const Lowering& l, const Value& value, const Expr& load) {
  const Layout first{load.layout.offset, Syms(value.shape.size(), l.symbols.zero())};
  const ExprId read = l.expressions.cast(l.expressions.load(load.buffer, load.dtype, first), bool_);
  const ExprId same = l.expressions.apply(Op::select, l.node.dtype, {read, value.expr, value.expr});
  return l.values.store(same, value.shape, l.stream);
}

}  // namespace

Value lower_alias(const Lowering& l) {
  Value value = l.values.on(l.item.inputs[0], l.stream);
  if (l.node.primitive == &primitives::jointly_dependent) {
    // The scalar is a constant, unless a kernel has had to wait for the dependencies.
    const Expr& all = l.expressions[l.values[l.item.inputs[1]].expr];
    if (all.reads_memory() && l.draft.buffers[all.buffer].writer && !l.values.is_empty(value.shape))
      value.expr = copied_after(l, value, all);
  }
  if (l.node.primitive != &primitives::dependent) return value;
  for (const ItemId dependency : std::span(l.item.inputs).subspan(1)) {
    if (l.values.is_empty(l.values[dependency].shape)) continue;
    const Expr& load = l.values.in_memory(dependency, l.stream);
    l.draft.kept.push_back(load.buffer);
    // Among our own kernels on one stream nobody can see the order, which is not worth a copy.
    const std::optional<size_t> writer = l.draft.buffers[load.buffer].writer;
    if (!writer || l.values.is_empty(value.shape)) continue;
    if (l.draft.steps[*writer].stream != l.stream || l.draft.has_actions) {
      value.expr = copied_after(l, value, load);
    }
  }
  return value;
}

Value lower_junction(const Lowering& l) {
  if (l.node.primitive == &primitives::barrier) {
    for (const ItemId input : l.item.inputs) l.values.in_memory(input, l.stream);
    l.draft.closed_steps = l.draft.steps.size();
  }
  return l.zeros({l.symbols.zero()});
}

}  // namespace mlx_like::plan

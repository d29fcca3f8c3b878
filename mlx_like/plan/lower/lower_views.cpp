// A view changes the layout of every load in its input's expression, and moves no data.
#include "mlx_like/plan/lower/lowering.h"

namespace mlx_like::plan {
namespace {

AxisMap axes_of(const Node& node, size_t input_rank) {
  switch (node.primitive->kind) {
    case Primitive::Kind::squeeze:
      return axes_without(static_cast<AxisMask>(node.attributes[0]), input_rank);
    case Primitive::Kind::expand_dims:
      return axes_with_new(static_cast<AxisMask>(node.attributes[0]), node.shape.size());
    default:
      return {node.attributes.begin(), node.attributes.end()};
  }
}

}  // namespace

Value lower_rearrangement(const Lowering& l) {
  const Value& input = l.values.on(l.item.inputs[0], l.stream);
  const AxisMap axes = axes_of(l.node, input.shape.size());
  return {pick(input.shape, axes, l.symbols.one()),
          l.expressions.viewed(input.expr, axes, l.symbols.zero()),
          {}};
}

Value lower_broadcast(const Lowering& l) {
  const Syms shape = l.own_shape();
  if (l.values.is_empty(shape)) return l.zeros(shape);
  return {shape, l.values.broadcast(l.item.inputs[0], l.stream, shape), {}};
}

Value lower_reshape(const Lowering& l) {
  const Syms shape = l.own_shape();
  if (l.values.is_empty(shape)) return l.zeros(shape);
  const Value& input = l.values.on(l.item.inputs[0], l.stream);
  const std::optional<ExprId> view =
      l.expressions.reshaped(input.expr, l.symbols, input.shape, shape);
  if (view) return {shape, *view, {}};

  const Expr& load = l.values.in_row_major(l.item.inputs[0], l.stream);
  const Layout layout{load.layout.offset, row_major(l.symbols, shape).strides};
  return {shape, l.expressions.load(load.buffer, load.dtype, layout), {}};
}

Value lower_slice(const Lowering& l) {
  const Syms shape = l.own_shape();
  if (l.values.is_empty(shape)) return l.zeros(shape);
  const ItemId id = l.item.inputs[0];
  const Value& input = l.values.on(id, l.stream);
  // A bad index is an error also in the part that the slice leaves out.
  if (l.expressions.cost({input.expr}).has_index) l.values.in_memory(id, l.stream);

  const size_t rank = shape.size();
  const Syms starts = l.parameters(rank, rank);
  const Syms steps = l.parameters(2 * rank, rank);
  const std::optional<ExprId> view = l.expressions.viewed(input.expr, [&](const Layout& layout) {
    return sliced(l.symbols, layout, starts, steps, shape);
  });
  return {shape, view.value(), {}};
}

Value lower_contiguous(const Lowering& l) {
  const Expr& load = l.values.in_row_major(l.item.inputs[0], l.stream);
  const Value value = l.values[l.item.inputs[0]];
  const DraftBuffer& buffer = l.draft.buffers[load.buffer];
  const Sym twice_the_value =
      l.symbols.multiply(l.symbols.product(value.shape),
                         l.symbols.constant(2 * static_cast<int64_t>(size_of(load.dtype))));
  // A small part is copied out, so that it does not keep the whole alive.
  if (!buffer.is_small_part && !l.symbols.less(twice_the_value, buffer.bytes)) return value;
  return {value.shape, l.values.store(value.expr, value.shape, l.stream), {}};
}

}  // namespace mlx_like::plan

#include "mlx_like/plan/lower/lowering.h"

namespace mlx_like::plan {

Value store_reduction(const Lowering& l, Reduction reduction, ExprId input, const Syms& space,
                      AxisMask axes) {
  Syms shape = space;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (has_axis(axes, axis)) shape[axis] = l.symbols.one();
  }
  if (shape == space) return {shape, l.expressions.cast(input, l.node.dtype), {}};
  const BufferId buffer = l.draft.new_buffer(shape, l.node.dtype);
  const ExprId result = l.expressions.cast(l.expressions.reduce(reduction, input), l.node.dtype);
  l.draft.add_store(l.stream, space, axes, {buffer, row_major(l.symbols, shape), result},
                    Writes::whole);
  return l.whole(buffer, shape);
}

Value lower_elementwise(const Lowering& l) {
  Syms shape;
  for (const ItemId input : l.item.inputs) shape = l.broadcast_shapes(shape, l.values[input].shape);
  if (l.values.is_empty(shape)) return l.zeros(shape);
  l.values.make_room_for(l.item.inputs, l.stream);
  SmallVector<ExprId, 3> inputs;
  for (const ItemId input : l.item.inputs) {
    inputs.push_back(l.values.broadcast(input, l.stream, shape));
  }
  const auto op = static_cast<Op>(l.node.attributes[0]);
  return {shape, l.expressions.apply(op, l.node.dtype, std::move(inputs)), {}};
}

Value lower_reduce(const Lowering& l) {
  const auto reduction = static_cast<Reduction>(l.node.attributes[0]);
  const auto axes = static_cast<AxisMask>(l.node.attributes[1]);
  const bool finds_position = reduction == Reduction::argmax || reduction == Reduction::argmin;
  const Syms space = l.values[l.item.inputs[0]].shape;
  Syms shape = space;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (has_axis(axes, axis)) shape[axis] = l.symbols.one();
  }

  if (l.values.is_empty(space)) {
    const bool one = reduction == Reduction::prod || reduction == Reduction::min;
    const ExprId identity = l.expressions.scalar(bool_, one ? l.symbols.one() : l.symbols.zero());
    return {shape, l.expressions.cast(identity, l.node.dtype), {}};
  }
  const ExprId input = l.values.broadcast(l.item.inputs[0], l.stream, space);
  if (finds_position && shape == space) {
    // The position is 0, but the input's indices must still be checked.
    const ExprId zero = l.expressions.scalar(uint32, l.symbols.zero());
    return {shape,
            l.expressions.apply(Op::multiply, uint32, {l.expressions.cast(input, uint32), zero}),
            {}};
  }
  const Dtype dtype = finds_position ? l.expressions[input].dtype : l.node.dtype;
  return store_reduction(l, reduction, l.expressions.cast(input, is_half(dtype) ? float32 : dtype),
                         space, axes);
}

}  // namespace mlx_like::plan

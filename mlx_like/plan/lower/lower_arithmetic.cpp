#include "mlx_like/base/element.h"
#include "mlx_like/plan/lower/lowering.h"

namespace mlx_like::plan {
namespace {

/// float32's subnormals reach this much further down than bfloat16's.
constexpr int64_t kSpareRange = 1 << 16;

Syms reduced_shape(const Lowering& l, Syms space, AxisMask axes) {
  for (size_t axis = 0; axis < space.size(); ++axis) {
    if (has_axis(axes, axis)) space[axis] = l.symbols.one();
  }
  return space;
}

Value store_rows(const Lowering& l, ExprId result, const Syms& space, AxisMask axes) {
  const Syms shape = reduced_shape(l, space, axes);
  const BufferId buffer = l.draft.new_buffer(shape, l.node.dtype);
  l.draft.add_store(l.stream, space, axes, {buffer, row_major(l.symbols, shape), result},
                    Writes::whole);
  return l.whole(buffer, shape);
}

ExprId reciprocal_of(const Lowering& l, int64_t power_of_two) {
  const double value = 1 / static_cast<double>(power_of_two);
  int64_t bits = 0;
  convert(&value, float64, &bits, l.node.dtype);
  return l.expressions.scalar(l.node.dtype, l.symbols.constant(bits));
}

/// Σ terms / count. Smaller terms cannot overflow but lose their last digits near zero, so unless
/// the terms have been widened, one sweep sums them at both scales.
ExprId mean_of(const Lowering& l, ExprId terms, Sym count, ExprId divisor) {
  Expressions& expressions = l.expressions;
  const Dtype dtype = l.node.dtype;
  const auto apply = [&](Op op, SmallVector<ExprId, 3> inputs) {
    return expressions.apply(op, op == Op::equal ? bool_ : dtype, std::move(inputs));
  };
  const auto sum = [&](ExprId x) { return expressions.reduce(Reduction::sum, x); };
  const Expr& last = expressions[terms];
  const bool is_cast = last.code == Expr::Code::apply && last.op == Op::cast;
  const Dtype source = is_cast ? expressions[last.inputs[0]].dtype : dtype;
  if (!is_inexact(source) || source == float16) return apply(Op::divide, {sum(terms), divisor});

  const bool shrinks_exactly =
      source == bfloat16 && !l.symbols.less(l.symbols.constant(kSpareRange), count);
  const ExprId share = reciprocal_of(l, shrinks_exactly ? kSpareRange : kMaxElements);
  const ExprId shrunk = sum(apply(Op::multiply, {terms, share}));
  const ExprId shrunk_divisor = apply(Op::multiply, {divisor, share});
  if (shrinks_exactly) return apply(Op::divide, {shrunk, shrunk_divisor});
  const ExprId plain = sum(terms);
  const auto is_finite = [&](ExprId x) {
    const ExprId zero_or_nan = apply(Op::subtract, {x, x});
    return apply(Op::equal, {zero_or_nan, zero_or_nan});
  };
  ExprId is_plain = is_finite(plain);
  // Scaling a complex infinity makes a NaN of it.
  if (is_complex(dtype)) is_plain = apply(Op::equal, {is_plain, is_finite(shrunk)});
  return apply(Op::divide, {apply(Op::select, {is_plain, plain, shrunk}),
                            apply(Op::select, {is_plain, divisor, shrunk_divisor})});
}

}  // namespace

Value store_reduction(const Lowering& l, Reduction reduction, ExprId input, const Syms& space,
                      AxisMask axes) {
  if (reduced_shape(l, space, axes) == space)
    return {space, l.expressions.cast(input, l.node.dtype), {}};
  return store_rows(l, l.expressions.cast(l.expressions.reduce(reduction, input), l.node.dtype),
                    space, axes);
}

Sym reduced_count(Symbols& symbols, const Syms& space, AxisMask axes) {
  Sym count = symbols.one();
  for (size_t axis = 0; axis < space.size(); ++axis) {
    if (has_axis(axes, axis)) count = symbols.multiply(count, space[axis]);
  }
  return count;
}

Value lower_mean(const Lowering& l) {
  const auto axes = static_cast<AxisMask>(l.node.attributes[1]);
  const Dtype dtype = l.node.dtype;
  const Syms space = l.values[l.item.inputs[0]].shape;
  const Syms shape = reduced_shape(l, space, axes);
  const Sym count =
      l.item.parameters.empty() ? reduced_count(l.symbols, space, axes) : l.item.parameters[0];
  const ExprId divisor = l.expressions.cast(l.expressions.scalar(int64, count), dtype);
  const bool is_empty = l.values.is_empty(space);
  const ExprId terms =
      is_empty ? l.zeros(shape).expr : l.values.broadcast(l.item.inputs[0], l.stream, space);
  if (is_empty || shape == space)
    return {shape, l.expressions.apply(Op::divide, dtype, {terms, divisor}), {}};
  return store_rows(l, mean_of(l, terms, count, divisor), space, axes);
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
  const Syms shape = reduced_shape(l, space, axes);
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

#include "mlx_like/plan/lower/short_convolution.h"

#include "mlx_like/runtime/routines/convolution.h"

namespace mlx_like::plan {
namespace {

/// More would leave no room in the kernel for what follows.
constexpr int64_t kMaxTaps = 4;

bool is_short(const Lowering& l) {
  const RoutineForm form = RoutineForm::of(l.node);
  if (form.routine != Routine::convolution || l.stream.device.type != Device::gpu) return false;
  const auto options = options_from<Convolution::Options>(form.options(l.node));
  if (options.made != Convolution::Part::result || !options.is_light || l.node.shape.size() != 3) {
    return false;
  }
  Symbols& symbols = l.symbols;
  const Syms result = l.own_shape();
  const Syms& image = l.values[l.item.inputs[0]].shape;
  const Sym taps = l.values[l.item.inputs[1]].shape[1];
  const Syms stride_padding_dilation = l.parameters(result.size(), 3);
  return !symbols.less(symbols.constant(kMaxTaps), taps) &&
         symbols.equal(stride_padding_dilation, {symbols.one(), symbols.zero(), symbols.one()}) &&
         symbols.equal(image[2], result[2]) &&
         symbols.equal(symbols.add(image[1], symbols.one()), symbols.add(result[1], taps));
}

/// A load of the weights, with a row for each tap.
ExprId weights_by_tap(const Lowering& l, bool is_reused) {
  const ItemId filter = l.item.inputs[1];
  l.values.in_memory(filter, l.stream);
  const Value& weights = l.values[filter];
  const ExprId rows = l.expressions.viewed(weights.expr, {1, 0}, l.symbols.zero());
  // Only a copy can be read as whole vectors.
  return is_reused ? l.values.store(rows, {weights.shape[1], weights.shape[0]}, l.stream) : rows;
}

}  // namespace

std::optional<Value> lower_short_convolution(const Lowering& l) {
  if (!is_short(l)) return {};
  Symbols& symbols = l.symbols;
  const Syms shape = l.own_shape();
  const Sym taps = l.values[l.item.inputs[1]].shape[1];
  const Expr image = l.values.in_memory(l.item.inputs[0], l.stream);
  const Expr weights = l.expressions[weights_by_tap(l, /*is_reused=*/shape[1] != symbols.one())];
  const Dtype wide = accumulator_of(l.node.dtype);
  const auto widened = [&](const Expr& from, const Layout& layout) {
    return l.expressions.cast(l.expressions.load(from.buffer, from.dtype, layout), wide);
  };

  const Sym zero = symbols.zero();
  const Syms steps(shape.size(), symbols.one());
  const auto term = [&](Sym tap) {
    const Layout row{
        symbols.add(weights.layout.offset, symbols.multiply(tap, weights.layout.strides[0])),
        {zero, zero, weights.layout.strides[1]}};
    const Layout shifted = sliced(symbols, image.layout, {zero, tap, zero}, steps, shape);
    return l.expressions.apply(Op::multiply, wide,
                               {widened(image, shifted), widened(weights, row)});
  };
  ExprId sum = term(zero);
  for (int64_t tap = 1; symbols.less(symbols.constant(tap), taps); ++tap) {
    sum = l.expressions.apply(Op::add, wide, {sum, term(symbols.constant(tap))});
  }
  return Value{shape, l.expressions.cast(sum, l.node.dtype), {}};
}

}  // namespace mlx_like::plan

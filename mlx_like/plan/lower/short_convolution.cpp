#include "mlx_like/plan/lower/short_convolution.h"

#include <algorithm>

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

/// If the image is a concatenation of sequences, the piece that has this row, and its row there.
std::optional<std::pair<ItemId, Sym>> piece_with(const Lowering& l, Sym row) {
  const Item& image = l.values.item(l.item.inputs[0]);
  if (image.is(Walk::kLeaf) || image.node->primitive->kind != Primitive::Kind::concatenate ||
      image.node->attributes[0] != 1 || image.node->stream != l.stream ||
      !image.parameters.empty()) {
    return {};
  }
  const auto may_be_overwritten = [&](BufferId id) {
    return l.draft.buffers[id].is_written_in_parts;
  };
  for (const ItemId id : image.inputs) {
    const Value& piece = l.values[id];
    if (!l.symbols.less(row, piece.shape[1])) {
      row = l.symbols.subtract(row, piece.shape[1]);
    } else if (l.expressions.cost({piece.expr}).is_cheap() &&
               std::ranges::none_of(l.draft.sources_of(piece.expr), may_be_overwritten)) {
      return std::pair(id, row);
    } else {
      break;
    }
  }
  return {};
}

/// The rows of the image that a tap meets. A lone row comes from its piece of a concatenation, so a
/// new token need not wait to be joined to the earlier ones.
ExprId rows_at(const Lowering& l, Sym tap, const Syms& shape) {
  Symbols& symbols = l.symbols;
  const auto piece = shape[1] == symbols.one() ? piece_with(l, tap) : std::nullopt;
  const auto [source, first] = piece.value_or(std::pair(l.item.inputs[0], tap));
  const Syms starts{symbols.zero(), first, symbols.zero()};
  const auto shifted = [&](const Layout& layout) {
    return sliced(symbols, layout, starts, Syms(shape.size(), symbols.one()), shape);
  };
  return l.expressions.viewed(l.values[source].expr, shifted).value();
}

}  // namespace

std::optional<Value> lower_short_convolution(const Lowering& l) {
  if (!is_short(l)) return {};
  Symbols& symbols = l.symbols;
  const Syms shape = l.own_shape();
  const Sym taps = l.values[l.item.inputs[1]].shape[1];
  l.values.in_memory(l.item.inputs[0], l.stream);
  const Expr weights = l.expressions[weights_by_tap(l, /*is_reused=*/shape[1] != symbols.one())];
  const Dtype wide = accumulator_of(l.node.dtype);

  const Sym zero = symbols.zero();
  const auto term = [&](Sym tap) {
    const Layout row{
        symbols.add(weights.layout.offset, symbols.multiply(tap, weights.layout.strides[0])),
        {zero, zero, weights.layout.strides[1]}};
    const ExprId weight = l.expressions.load(weights.buffer, weights.dtype, row);
    return l.expressions.apply(
        Op::multiply, wide,
        {l.expressions.cast(rows_at(l, tap, shape), wide), l.expressions.cast(weight, wide)});
  };
  ExprId sum = term(zero);
  for (int64_t tap = 1; symbols.less(symbols.constant(tap), taps); ++tap) {
    sum = l.expressions.apply(Op::add, wide, {sum, term(symbols.constant(tap))});
  }
  return Value{shape, l.expressions.cast(sum, l.node.dtype), {}};
}

}  // namespace mlx_like::plan

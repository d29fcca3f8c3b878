#include "mlx_like/plan/lower/lowering.h"

#include <algorithm>

#include "mlx_like/base/error.h"
#include "mlx_like/graph/mean.h"
#include "mlx_like/plan/lower/debugging.h"
#include "mlx_like/plan/lower/index_checks.h"
#include "mlx_like/plan/lower/lower_commits.h"

namespace mlx_like::plan {
namespace {

using Kind = Primitive::Kind;

Value lower_leaf(const Lowering& l) {
  const Syms shape = l.own_shape();
  const size_t rank = shape.size();
  if (l.values.is_empty(shape)) return l.zeros(shape);

  const BufferId id = l.draft.new_buffer(shape, l.node.dtype);
  DraftBuffer& buffer = l.draft.buffers[id];
  buffer.leaf = l.item.origin;
  // Only then are `bytes` the size of its storage, and only then are they used.
  buffer.disposable = l.item.is(Walk::kDonatable);

  buffer.is_small_part = l.item.is(Walk::kSmallPart);
  Layout layout = row_major(l.symbols, shape);
  layout.offset = l.item.parameters[rank];
  if (l.item.is(Walk::kStrided)) {
    for (size_t axis = 0; axis < rank; ++axis) {
      if (shape[axis] != l.symbols.one()) layout.strides[axis] = l.item.parameters[rank + 1 + axis];
    }
  }
  return {shape, l.expressions.load(id, l.node.dtype, layout), {}};
}

Value lower_iota(const Lowering& l) {
  const Syms shape = l.own_shape();
  return {shape, l.expressions.iota(l.node.dtype, row_major(l.symbols, shape)), {}};
}

Value lower_item(const Lowering& l) {
  if (l.item.is(Walk::kLeaf)) return lower_leaf(l);
  switch (l.node.primitive->kind) {
    case Kind::literal:
      return {{}, l.expressions.scalar(l.node.dtype, l.item.parameters[0]), {}};
    case Kind::iota:
      return lower_iota(l);
    case Kind::elementwise:
      return lower_elementwise(l);
    case Kind::alias:
      return lower_alias(l);
    case Kind::call:
      return l.values.on(l.item.inputs[0], l.stream);
    case Kind::contiguous:
      return lower_contiguous(l);
    case Kind::broadcast:
      return lower_broadcast(l);
    case Kind::reshape:
      return lower_reshape(l);
    case Kind::transpose:
    case Kind::squeeze:
    case Kind::expand_dims:
      return lower_rearrangement(l);
    case Kind::slice:
      return lower_slice(l);
    case Kind::slice_update:
      return lower_slice_update(l);
    case Kind::concatenate:
      return lower_concatenate(l);
    case Kind::reduce:
      return l.node.primitive == &primitives::mean ? lower_mean(l) : lower_reduce(l);
    case Kind::gather:
      return lower_gather(l);
    case Kind::scatter:
      return lower_scatter(l);
    case Kind::matmul:
      return lower_matmul(l);
    case Kind::action:
      return lower_action(l);
    case Kind::routine:
      return lower_routine(l);
    case Kind::junction:
      return lower_junction(l);
    case Kind::output:
      return lower_output(l);
    case Kind::input:
      break;
  }
  fail("eval", "The array depends on an argument of a function under compile or vmap, of shape ",
       l.node.shape, ", which has no value. Return the array, and evaluate it outside.");
}

}  // namespace

void lower(const std::vector<Item>& items, Draft& draft, debug::Mode debug_mode,
           const std::function<void(const Value&)>& note) {
  Values values(draft, items);
  CommitLowering commits(draft, values, items);
  AwaitedChecks checks(draft, values, items);
  for (ItemId id = 0; id < items.size(); ++id) {
    const Item& item = items[id];
    const Node& node = *item.node;
    const Lowering l{draft, draft.symbols, draft.expressions, values, item, node, node.stream};
    const bool is_computed = !item.is(Walk::kLeaf) && !node.is_literal();
    std::optional<DebuggedItem> debugged;
    if (debug_mode != debug::Mode::off) {
      draft.node = item.origin;
      if (is_computed) debugged.emplace(l, items, debug_mode);
    }
    checks.prepare_for(item);
    std::optional<Value> of_commit = commits.lower(item);
    Value value = of_commit ? std::move(*of_commit) : lower_item(l);
    if (is_computed) value.stream = node.stream;
    values.define(std::move(value));
    if (debugged) debugged->finish();
    checks.note_defined(id);
    commits.note_defined(id);
    if (note) note(values[id]);
  }
  commits.finish();
  // Chunks take turns with their nodes.
  if (!draft.chunked_products.empty())
    std::ranges::stable_sort(draft.checks, {}, &PlannedCheck::position);
}

Syms Lowering::parameters(size_t first, size_t count) const {
  return {item.parameters.begin() + first, item.parameters.begin() + first + count};
}

Syms Lowering::extents(size_t first, size_t count) const {
  Syms shape = parameters(first, count);
  for (Sym& extent : shape) extent = symbols.extent(extent);
  return shape;
}

Syms Lowering::broadcast_shapes(const Syms& a, const Syms& b) const {
  const size_t rank = std::max(a.size(), b.size());
  Syms shape = pick(a, trailing_axes(a.size(), rank), symbols.one());
  const Syms other = pick(b, trailing_axes(b.size(), rank), symbols.one());
  for (size_t axis = 0; axis < rank; ++axis) {
    if (other[axis] == symbols.one()) continue;
    // The op has checked this, but not inside a call's body, which the guard sends back to it.
    if (shape[axis] == symbols.one() || !symbols.equal(shape[axis], other[axis])) {
      shape[axis] = other[axis];
    }
  }
  return shape;
}

Value Lowering::zeros(Syms shape) const {
  return {std::move(shape), expressions.scalar(node.dtype, symbols.zero()), {}};
}

Value Lowering::whole(BufferId buffer, Syms shape) const {
  const ExprId load = expressions.load(buffer, node.dtype, row_major(symbols, shape));
  return {std::move(shape), load, {}};
}

}  // namespace mlx_like::plan

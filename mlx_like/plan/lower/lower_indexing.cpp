#include "mlx_like/plan/lower/index_checks.h"
#include "mlx_like/plan/lower/lowering.h"

namespace mlx_like::plan {
namespace {

using ItemIds = SmallVector<ItemId, 3>;

/// The item's indices as positions on an axis. Unless they are sure to lie on it, they are checked,
/// with a status word of their own.
ExprId positions(const Lowering& l, ItemId id, ExprId indices, const Syms& shape, Sym extent) {
  if (are_in_range(l.draft, indices, shape, extent)) return l.expressions.cast(indices, int64);
  const BufferId word = l.draft.new_buffer({l.symbols.constant(sizeof(StatusWord))}, uint8);
  l.draft.checks.push_back({l.item.origin, l.item.position, word, extent, l.node.primitive->name,
                            is_unsigned(l.expressions[indices].dtype), id});
  return l.expressions.index(indices, extent, word);
}

/// Σ index × stride at each point of `shape`, whose first axes are the index arrays' own.
ExprId displacement(const Lowering& l, const ItemIds& indices, const Syms& indexed,
                    const Syms& strides, const Syms& shape) {
  AxisMap axes =
      trailing_axes(l.values[indices[0]].shape.size(), l.values[indices[0]].shape.size());
  axes.resize(shape.size(), kNewAxis);
  l.values.make_room_for(indices, l.stream);
  std::optional<ExprId> sum;
  for (size_t i = 0; i < indices.size(); ++i) {
    const ExprId given = l.values.broadcast(indices[i], l.stream, shape, axes);
    ExprId term = positions(l, indices[i], given, shape, indexed[i]);
    const Cost cost = l.expressions.cost({term});
    if (strides[i] == l.symbols.zero() && cost.loads == 0 && !cost.has_index) continue;
    if (strides[i] != l.symbols.one()) {
      term =
          l.expressions.apply(Op::multiply, int64, {term, l.expressions.scalar(int64, strides[i])});
    }
    sum = sum ? l.expressions.apply(Op::add, int64, {*sum, term}) : term;
  }
  return sum ? *sum : l.expressions.scalar(int64, l.symbols.zero());
}

/// The load of a cheap function of one array, such as a cast, which can follow a gather instead.
std::optional<ExprId> only_load(const Lowering& l, ExprId value) {
  if (!l.expressions.cost({value}).is_cheap()) return {};
  std::optional<ExprId> load;
  for (const ExprId id : l.expressions.parts({value})) {
    const Expr& part = l.expressions[id];
    if (!part.has_layout()) continue;
    if (load || part.code != Expr::Code::load) return {};
    load = id;
  }
  return load;
}

/// Writes an item into a slice of a buffer that has other writers.
void store_slice(const Lowering& l, ItemId id, BufferId buffer, const Syms& whole,
                 const Syms& starts, const Syms& steps, Writes writes) {
  const Syms counts = l.values[id].shape;
  const Layout layout = sliced(l.symbols, row_major(l.symbols, whole), starts, steps, counts);
  const ExprId value = l.values.broadcast(id, l.stream, counts);
  l.draft.add_store(l.stream, counts, 0, {buffer, layout, value}, writes);
}

}  // namespace

Value lower_gather(const Lowering& l) {
  const ItemId source = l.item.inputs[0];
  const ItemIds indices(l.item.inputs.begin() + 1, l.item.inputs.end());
  const Syms indexed = l.values[source].shape;
  Syms shape = l.values[indices[0]].shape;
  Syms strides(shape.size(), l.symbols.zero());
  shape.append(indexed.begin() + indices.size(), indexed.end());
  if (l.values.is_empty(shape)) return l.zeros(shape);

  // A gather from 0, 1, 2 … only checks its indices, and needs no source in memory.
  const ExprId origin = l.values.on(source, l.stream).expr;
  if (origin == l.expressions.iota(l.node.dtype, {l.symbols.zero(), {l.symbols.one()}})) {
    const ExprId checked = displacement(l, indices, indexed, {l.symbols.one()}, shape);
    return {shape, l.expressions.cast(checked, l.node.dtype), {}};
  }

  if (!only_load(l, origin)) l.values.in_memory(source, l.stream);
  const ExprId value = l.values[source].expr;
  const Expr& load = l.expressions[only_load(l, value).value()];
  strides.append(load.layout.strides.begin() + indices.size(), load.layout.strides.end());
  const ExprId moved = displacement(l, indices, indexed, load.layout.strides, shape);
  const ExprId gathered =
      l.expressions.gather(load.buffer, load.dtype, {load.layout.offset, strides}, moved);
  const auto read_there = [&](Expr& part) {
    return part.reads_memory() ? gathered : l.expressions.intern(std::move(part));
  };
  return {shape, l.expressions.rewrite(value, read_there).value(), {}};
}

Value lower_scatter(const Lowering& l) {
  Symbols& symbols = l.symbols;
  const ItemId updates = l.item.inputs[0];
  const ItemId target = l.item.inputs[1];
  if (l.values.is_empty(l.values[updates].shape)) return l.values.on(target, l.stream);

  const ItemIds indices(l.item.inputs.begin() + 2, l.item.inputs.end());
  const Syms shape = l.values[target].shape;
  const Syms indexed(shape.begin(), shape.begin() + indices.size());
  const Syms points = l.values[indices[0]].shape;
  const ExprId row = displacement(l, indices, indexed, row_major(symbols, indexed).strides, points);
  const BufferId rows = l.expressions[l.values.store(row, points, l.stream)].buffer;

  l.values.in_row_major(updates, l.stream);
  const BufferId buffer = l.values.to_overwrite(target, {updates}, l.stream);
  const Expr& source = l.values.in_row_major(updates, l.stream);
  l.draft.add_step(
      l.stream, ScatterStep{.combine = static_cast<Combine>(l.node.attributes[0]),
                            .dtype = l.node.dtype,
                            .count = symbols.product(points),
                            .height = symbols.product(indexed),
                            .width = symbols.product({shape.begin() + indices.size(), shape.end()}),
                            .target = {buffer, symbols.zero(), {}},
                            .rows = {rows, symbols.zero(), {}},
                            .updates = {source.buffer, source.layout.offset, {}}});
  return l.whole(buffer, shape);
}

Value lower_slice_update(const Lowering& l) {
  const ItemId update = l.item.inputs[0];
  const ItemId target = l.item.inputs[1];
  if (l.values.is_empty(l.values[update].shape)) return l.values.on(target, l.stream);

  const Syms shape = l.values[target].shape;
  const size_t rank = shape.size();
  l.values.on(update, l.stream);
  const BufferId buffer = l.values.to_overwrite(target, {update}, l.stream);
  store_slice(l, update, buffer, shape, l.parameters(0, rank), l.parameters(rank, rank),
              Writes::update);
  return l.whole(buffer, shape);
}

Value lower_concatenate(const Lowering& l) {
  Symbols& symbols = l.symbols;
  const auto axis = static_cast<size_t>(l.node.attributes[0]);
  Syms shape = l.values[l.item.inputs[0]].shape;
  // Where each input starts, and where the last ends. A folded loop's stack has gaps, and says so.
  Syms places = l.item.parameters;
  if (places.empty()) {
    places.push_back(symbols.zero());
    for (const ItemId input : l.item.inputs)
      places.push_back(symbols.add(places.back(), l.values[input].shape[axis]));
  }
  shape[axis] = symbols.extent(places.back());
  if (l.values.is_empty(shape)) return l.zeros(shape);

  const BufferId buffer = l.draft.new_buffer(shape, l.node.dtype);
  l.draft.buffers[buffer].is_written_in_parts = true;
  Syms starts(shape.size(), symbols.zero());
  const Syms steps(shape.size(), symbols.one());
  // The parts of plan/chunks stay apart.
  const Writes writes = l.node.attributes.size() > 1 ? Writes::update : Writes::piece;
  for (size_t i = 0; i < l.item.inputs.size(); ++i) {
    const ItemId input = l.item.inputs[i];
    starts[axis] = places[i];
    if (!l.values.is_empty(l.values[input].shape))
      store_slice(l, input, buffer, shape, starts, steps, writes);
  }
  return l.whole(buffer, shape);
}

}  // namespace mlx_like::plan

#include "mlx_like/plan/lower/lower_commits.h"

#include "mlx_like/graph/ties.h"

namespace mlx_like::plan {
namespace {

using Kind = Primitive::Kind;

bool is_pending(const Item& item, const Primitive& primitive) {
  return !item.is(Walk::kLeaf) && item.node->primitive == &primitive;
}

/// Whether it has all the values of its first input, and no others.
bool is_whole_view(const Item& item) {
  const Kind kind = item.node->primitive->kind;
  return !item.is(Walk::kLeaf) && !is_pending(item, primitives::tentative) &&
         (kind == Kind::alias || kind == Kind::broadcast || kind == Kind::reshape ||
          kind == Kind::transpose || kind == Kind::squeeze || kind == Kind::expand_dims);
}

}  // namespace

CommitLowering::CommitLowering(Draft& draft, Values& values, const std::vector<Item>& items)
    : draft_(draft), values_(values), items_(items) {
  for (const Item& item : items) {
    if (is_pending(item, primitives::tentative)) copies_[item.inputs[0]];
  }
}

std::optional<Value> CommitLowering::lower(const Item& item) {
  if (is_pending(item, primitives::tentative)) return lower_tentative(item);
  if (is_pending(item, primitives::commit)) return lower_commit(item);
  return {};
}

void CommitLowering::note_defined(ItemId id) {
  if (copies_.empty()) return;
  const auto copy = copies_.find(id);
  const std::optional<Stream>& stream = values_[id].stream;
  if (copy == copies_.end() || !stream) return;
  // What is derived from a stored scalar, such as the count of steps, joins its kernel from afar.
  if (values_[id].shape.empty() && items_[id].uses > 1) values_.in_memory(id, *stream);
  copy->second = copy_of(id, *stream);
}

void CommitLowering::finish() {
  if (draft_.commits.empty()) return;
  for (PlannedCheck& check : draft_.checks) {
    while (check.indices && is_whole_view(items_[*check.indices]))
      check.indices = items_[*check.indices].inputs[0];
  }
}

Value CommitLowering::copy_of(ItemId id, const Stream& stream) {
  const Value value = values_[id];
  const ExprId load = values_.store(value.expr, value.shape, stream);
  DraftBuffer& buffer = draft_.buffers[draft_.expressions[load].buffer];
  // A rollback is a second writer, so no reader may compute the value instead of loading it.
  buffer.is_written_in_parts = true;
  buffer.disposable = false;
  return {value.shape, load, {}};
}

Value CommitLowering::lower_tentative(const Item& item) {
  const ItemId earlier = item.inputs[1];
  std::optional<Value> made = std::exchange(copies_[item.inputs[0]], {});
  const Value value = made ? *made : copy_of(item.inputs[0], item.node->stream);
  Symbols& symbols = draft_.symbols;
  const Syms shape = values_[earlier].shape;
  // Under vmap, one of the two may have gained an axis.
  if (values_.is_empty(value.shape) || shape.size() > value.shape.size()) return value;

  const BufferId target = draft_.expressions[value.expr].buffer;
  const Stream stream = draft_.steps[draft_.buffers[target].writer.value()].stream;
  const Expr& load =
      symbols.equal(shape, value.shape)
          ? values_.in_row_major(earlier, stream)
          : draft_.expressions[values_.store(values_.broadcast(earlier, stream, value.shape),
                                             value.shape, stream)];
  draft_.buffers[load.buffer].disposable = false;
  const Sym itemsize = symbols.constant(static_cast<int64_t>(size_of(load.dtype)));
  rollbacks_[item.node] = {item.position, target, load.buffer,
                           symbols.multiply(load.layout.offset, itemsize), value.shape.empty()};
  return value;
}

Value CommitLowering::lower_commit(const Item& item) {
  Commit commit{item.position, {}};
  for (const ItemId input : item.inputs) {
    const auto found = rollbacks_.extract(items_[input].node);
    if (!found) continue;
    const Rollback& rollback = commit.rollbacks.emplace_back(found.mapped());
    draft_.kept.push_back(rollback.target);
    draft_.kept.push_back(rollback.earlier);
    draft_.seal(rollback.target);
  }
  if (!commit.rollbacks.empty()) draft_.commits.push_back(std::move(commit));
  const Sym zero = draft_.symbols.zero();
  return {{zero}, draft_.expressions.scalar(item.node->dtype, zero), {}};
}

}  // namespace mlx_like::plan

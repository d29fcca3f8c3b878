#include "mlx_like/plan/lower/index_checks.h"

#include <algorithm>
#include <limits>

#include "mlx_like/graph/action_kind.h"
#include "mlx_like/graph/ties.h"
#include "mlx_like/runtime/routines/sort.h"

namespace mlx_like::plan {
namespace {

using Code = Expr::Code;

/// The casts and copies through which positions are followed.
constexpr int kMaxDepth = 8;

bool holds_any_int32(Dtype dtype) { return is_integer(dtype) && size_of(dtype) >= 4; }

std::optional<Sym> length_of_sorted_rows(const DraftStep& writer) {
  const auto* sort = std::get_if<RoutineStep>(std::get_if<Step>(std::get_if<Work>(&writer.work)));
  if (sort == nullptr || sort->routine != Routine::sort ||
      options_from<SortOptions>(sort->options).result != SortResult::positions) {
    return {};
  }
  return sort->inputs[0].shape.back();
}

/// If they come from a sort, the length of its rows.
std::optional<Sym> bound_of_positions(Draft& draft, ExprId id) {
  for (int depth = 0; depth < kMaxDepth; ++depth) {
    const Expr& value = draft.expressions[id];
    if (!holds_any_int32(value.dtype)) return {};
    if (value.code == Code::apply && value.op == Op::cast) {
      id = value.inputs[0];
      continue;
    }
    if (!value.reads_memory()) return {};
    const DraftBuffer& source = draft.buffers[value.buffer];
    if (!source.writer || source.is_written_in_parts) return {};
    if (!source.recipe)
      return value.dtype == uint32 ? length_of_sorted_rows(draft.steps[*source.writer])
                                   : std::nullopt;
    id = source.recipe->value;
    if (draft.expressions[id].dtype != value.dtype) return {};
  }
  return {};
}

/// If it counts from zero along at most one axis, that axis's extent.
std::optional<Sym> bound_of_count(Symbols& symbols, const Expr& iota, const Syms& shape) {
  if (!holds_any_int32(iota.dtype) || iota.layout.offset != symbols.zero()) return {};
  Sym bound = symbols.one();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (iota.layout.strides[axis] == symbols.zero()) continue;
    if (iota.layout.strides[axis] != symbols.one() || bound != symbols.one()) return {};
    bound = shape[axis];
  }
  return bound;
}

bool is_pending(const Item& item, const Primitive& primitive) {
  return !item.is(Walk::kLeaf) && item.node->primitive == &primitive;
}

bool is_waiting_action(const Item& item) {
  return !item.is(Walk::kLeaf) && action_kind_of(*item.node) != ActionKind::plain;
}

}  // namespace

bool are_in_range(Draft& draft, ExprId indices, const Syms& shape, Sym extent) {
  Symbols& symbols = draft.symbols;
  const Expr& value = draft.expressions[indices];
  const std::optional<Sym> bound = value.code == Code::iota ? bound_of_count(symbols, value, shape)
                                                            : bound_of_positions(draft, indices);
  return bound && !symbols.less(extent, *bound) &&
         symbols.less(*bound, symbols.constant(std::numeric_limits<int32_t>::max()));
}

std::optional<BufferId> source_of_positions(const Draft& draft, BufferId id) {
  const std::optional<Recipe>& recipe = draft.buffers[id].recipe;
  if (!recipe) return {};
  const Expr* value = &draft.expressions[recipe->value];
  while (holds_any_int32(value->dtype) && value->code == Code::apply && value->op == Op::cast)
    value = &draft.expressions[value->inputs[0]];
  if (!holds_any_int32(value->dtype) || !value->reads_memory()) return {};
  return value->buffer;
}

AwaitedChecks::AwaitedChecks(Draft& draft, Values& values, const std::vector<Item>& items)
    : draft_(draft), values_(values), items_(items) {
  const bool has_actions = std::ranges::any_of(items, is_waiting_action);
  const Ancestry& ancestry = draft.ancestry;
  for (const Item& item : items) {
    has_commits_ |= is_pending(item, primitives::commit);
    if (has_actions && is_pending(item, primitives::witnessed))
      witnesses_.insert(ancestry.inputs_of(ancestry.values[item.position])[1]);
  }
}

void AwaitedChecks::prepare_for(const Item& item) {
  const bool is_commit = is_pending(item, primitives::commit);
  if (!is_commit && !is_waiting_action(item)) return;
  for (const ItemId id : std::exchange(is_commit ? for_commits_ : for_actions_, {})) {
    if (is_unchecked(id)) values_.in_memory(id, item.node->stream);
  }
}

void AwaitedChecks::note_defined(ItemId id) {
  if ((!has_commits_ && witnesses_.empty()) || !is_unchecked(id)) return;
  for_commits_.push_back(id);
  const auto is_witness = [&](ItemId any) { return witnesses_.contains(items_[any].position); };
  if (!is_witness(id) && std::ranges::none_of(items_[id].inputs, is_witness)) return;
  witnesses_.insert(items_[id].position);
  for_actions_.push_back(id);
}

bool AwaitedChecks::is_unchecked(ItemId id) {
  return values_.has_uses_left(id) && draft_.expressions.cost({values_[id].expr}).has_index;
}

}  // namespace mlx_like::plan

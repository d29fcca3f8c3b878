#include "mlx_like/plan/passes/thin/expansions.h"

#include <algorithm>
#include <functional>
#include <optional>

namespace mlx_like::plan {
namespace {

using Code = Expr::Code;

/// A narrower result would leave most of a block idle.
constexpr int64_t kMinWidth = 128;
constexpr BufferId kStandIn = ~BufferId{0};

class Expander {
 public:
  Expander(Draft& draft, const SmallVector<size_t>& readers, RoutineStep& step, size_t position)
      : draft_(draft),
        symbols_(draft.symbols),
        expressions_(draft.expressions),
        readers_(readers),
        step_(step),
        out_(step.outputs[0]),
        position_(position) {}

  bool take_rounding() {
    const std::optional<ExprId> first = first_rounding();
    if (!first || !is_short_side(symbols_, step_.inputs[0].shape[1]) ||
        symbols_.less(out_.shape[1], symbols_.constant(kMinWidth)) ||
        !symbols_.is_multiple(out_.shape[1], kHalvesInVector)) {
      return false;
    }
    const Dtype dtype = expressions_[*first].dtype;
    const Sym factor = rounded_load(expressions_[*first]).value().factor;
    step_.parameters = {factor};
    const auto as_rounded = [&](const Expr& part) -> std::optional<Layout> {
      const std::optional<Scaled> load = rounded_load(part);
      if (!load || part.dtype != dtype || load->factor != factor) return {};
      return expressions_[load->value].layout;
    };
    if (!absorb(dtype, as_rounded)) return false;
    Sym& bytes = draft_.buffers[out_.access.buffer].bytes;
    bytes = symbols_.divide(bytes, 2);
    return true;
  }

  void take_addend() {
    std::optional<BufferId> addend;
    const auto as_sum = [&](const Expr& part) -> std::optional<Layout> {
      const Expr* const term = term_of(part);
      if (term == nullptr || addend.value_or(term->buffer) != term->buffer ||
          !can_add(draft_.buffers[term->buffer])) {
        return {};
      }
      addend = term->buffer;
      return term->layout;
    };
    if (!absorb(out_.dtype, as_sum)) return;
    step_.inputs.push_back(out_);
    step_.inputs.back().access.buffer = addend.value();
  }

  /// A kernel may be left with a mere copy of the output, which then goes straight there.
  void take_copy() {
    for (const size_t step : readers_) {
      std::vector<Store>& stores = stores_of(step);
      const auto copy = std::ranges::find_if(stores, [this](const Store& s) { return copies(s); });
      if (copy == stores.end()) continue;
      const BufferId id = copy->buffer;
      stores.erase(copy);
      draft_.buffers[id].recipe.reset();
      return move_to(id, out_.dtype, [this](const Expr& part) -> std::optional<Layout> {
        if (part.code != Code::load || part.buffer != out_.access.buffer) return {};
        return part.layout;
      });
    }
  }

 private:
  /// For a part that the output can stand for, the layout with which to load it.
  using Match = std::function<std::optional<Layout>(const Expr&)>;

  std::vector<Store>& stores_of(size_t step) {
    return std::get<Kernel>(draft_.steps[step].work).stores;
  }

  bool loads_output(ExprId id) const {
    return expressions_[id].code == Code::load && expressions_[id].buffer == out_.access.buffer;
  }

  bool reads_output(ExprId value) {
    return std::ranges::count(draft_.sources_of(value), out_.access.buffer) > 0;
  }

  /// The load of the output that a part rounds to a half, if it is such a part.
  std::optional<Scaled> rounded_load(const Expr& part) {
    if (!applies(part, Op::cast) || !is_half(part.dtype)) return {};
    const Scaled load = without_factor(draft_, part.inputs[0]);
    return loads_output(load.value) ? std::optional(load) : std::nullopt;
  }

  std::optional<ExprId> first_rounding() {
    for (const Store& store : stores_of(readers_[0])) {
      for (const ExprId id : expressions_.parts({store.value})) {
        if (rounded_load(expressions_[id])) return id;
      }
    }
    return {};
  }

  /// The load that a part adds to the output, element for element.
  const Expr* term_of(const Expr& part) {
    for (size_t side = 0; side < 2 && applies(part, Op::add); ++side) {
      const Expr& term = expressions_[part.inputs[1 - side]];
      if (!loads_output(part.inputs[side]) || term.code != Code::load) continue;
      const Layout& layout = expressions_[part.inputs[side]].layout;
      if (symbols_.equal(term.layout.offset, layout.offset) &&
          symbols_.equal(term.layout.strides, layout.strides)) {
        return &term;
      }
    }
    return nullptr;
  }

  bool can_add(const DraftBuffer& term) {
    return term.writer.value_or(position_) < position_ && is_settled(term) &&
           symbols_.equal(term.bytes, draft_.buffers[out_.access.buffer].bytes);
  }

  bool copies(const Store& store) {
    const DraftBuffer& target = draft_.buffers[store.buffer];
    const Layout& layout = expressions_[store.value].layout;
    return loads_output(store.value) && target.recipe && can_stand_in(draft_, store.buffer) &&
           symbols_.equal(layout.offset, store.layout.offset) &&
           symbols_.equal(layout.strides, store.layout.strides) &&
           symbols_.equal(target.bytes, draft_.buffers[out_.access.buffer].bytes);
  }

  /// The matching parts become loads of kStandIn, which no later match can take for the output.
  ExprId replaced(ExprId value, Dtype dtype, const Match& match) {
    const auto replace = [&](Expr& part) {
      const std::optional<Layout> layout = match(part);
      return layout ? expressions_.load(kStandIn, dtype, *layout)
                    : expressions_.intern(std::move(part));
    };
    return expressions_.rewrite(value, replace).value();
  }

  ExprId renamed(ExprId value, BufferId id) {
    const auto rename = [&](Expr& part) {
      if (part.reads_memory() && part.buffer == kStandIn) part.buffer = id;
      return expressions_.intern(std::move(part));
    };
    return expressions_.rewrite(value, rename).value();
  }

  /// Lets the output stand for the matching parts, if the readers need it for nothing else.
  bool absorb(Dtype dtype, const Match& match) {
    for (const size_t step : readers_) {
      for (const Store& store : stores_of(step)) {
        if (reads_output(replaced(store.value, dtype, match))) return false;
      }
    }
    move_to(out_.access.buffer, dtype, match);
    return true;
  }

  void move_to(BufferId id, Dtype dtype, const Match& match) {
    for (const size_t step : readers_) {
      for (Store& store : stores_of(step)) {
        store.value = renamed(replaced(store.value, dtype, match), id);
        std::optional<Recipe>& recipe = draft_.buffers[store.buffer].recipe;
        if (!recipe) continue;
        const ExprId value = replaced(recipe->value, dtype, match);
        recipe->value = renamed(value, id);
        if (reads_output(value)) recipe.reset();
      }
    }
    out_.dtype = dtype;
    out_.access.buffer = id;
    draft_.buffers[id].writer = position_;
  }

  Draft& draft_;
  Symbols& symbols_;
  Expressions& expressions_;
  const SmallVector<size_t>& readers_;
  RoutineStep& step_;
  RoutineStep::Operand& out_;
  const size_t position_;
};

}  // namespace

bool narrow_expansion(Draft& draft, const Readers& readers, RoutineStep& step, size_t position) {
  const BufferId out = step.outputs[0].access.buffer;
  if (thin::selection_of(step) == thin::Selection::segments || readers.others[out] > 0 ||
      readers.kernels[out].empty() || !is_settled(draft.buffers[out])) {
    return false;
  }
  Expander expander(draft, readers.kernels[out], step, position);
  if (!expander.take_rounding()) return false;
  expander.take_addend();
  expander.take_copy();
  return true;
}

}  // namespace mlx_like::plan

#include "mlx_like/plan/loops/folding.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "mlx_like/graph/ties.h"

namespace mlx_like::plan {
namespace {

/// Where the items of a graph lie in one loop.
class Places {
 public:
  static constexpr int32_t kOutside = -1;

  Places(size_t item_count, const Loop& loop) : last_(loop.iterations - 1), all_(item_count) {
    for (const Loop::Part& part : loop.parts) {
      for (int32_t iteration = 0; iteration <= last_; ++iteration) {
        std::fill_n(all_.begin() + part.item(iteration, 0), part.length(),
                    Place{iteration, static_cast<int32_t>(part.stride)});
      }
    }
  }

  int32_t iteration_of(ItemId id) const { return all_[id].iteration; }
  bool is_last(ItemId id) const { return iteration_of(id) == last_; }
  bool is_left_out(ItemId id) const { return iteration_of(id) > 1 && !is_last(id); }
  /// The same item so many iterations later. One outside the loop serves them all.
  ItemId later(ItemId id, int64_t count = 1) const {
    return static_cast<ItemId>(id + count * all_[id].stride);
  }

 private:
  struct Place {
    int32_t iteration = kOutside;
    int32_t stride = 0;
  };

  const int64_t last_;
  std::vector<Place> all_;
};

/// A concatenation of pieces of extent 1, whose places are therefore the same on every run.
bool is_stack(const std::vector<Item>& items, const Item& item) {
  if (item.node->primitive->kind != Primitive::Kind::concatenate) return false;
  const int64_t axis = item.node->attributes[0];
  return std::ranges::all_of(item.inputs,
                             [&](ItemId input) { return items[input].node->shape[axis] == 1; });
}

bool is_commit(const Item& item) {
  return !item.is(Walk::kLeaf) && item.node->primitive == &primitives::commit;
}

/// The places of an item's inputs from the loop, if it takes every iteration at even distances.
std::optional<std::vector<Progression>> stacked_from(const Item& stack, const Loop& loop,
                                                     const Places& places) {
  const auto& inputs = stack.inputs;
  std::vector<Progression> all;
  std::vector<bool> is_met(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const int32_t iteration = places.iteration_of(inputs[i]);
    if (is_met[i] || iteration == Places::kOutside) continue;
    const int64_t direction = iteration == 0 ? 1 : -1;
    if (iteration != 0 && !places.is_last(inputs[i])) return {};
    const size_t distance =
        std::find(inputs.begin() + i, inputs.end(), places.later(inputs[i], direction)) -
        (inputs.begin() + i);
    const size_t last = i + distance * (loop.iterations - 1);
    if (last >= inputs.size()) return {};
    for (int64_t count = 0; count < loop.iterations; ++count) {
      const size_t place = i + count * distance;
      if (is_met[place] || inputs[place] != places.later(inputs[i], direction * count)) return {};
      is_met[place] = true;
    }
    all.push_back(
        {static_cast<Sym>(iteration == 0 ? i : last), direction * static_cast<int64_t>(distance)});
  }
  return all;
}

/// Whether an item reads only from its neighbours, and goes on as the same item before it did.
bool is_regular(const std::vector<Item>& items, const Symbols& symbols, const Places& places,
                ItemId id) {
  const Item& item = items[id];
  const int32_t iteration = places.iteration_of(id);
  for (const ItemId input : item.inputs) {
    const int32_t other = places.iteration_of(input);
    if (other != Places::kOutside && std::abs(other - iteration) > 1) return false;
  }
  if (iteration == 0 || places.is_last(id)) return true;
  const Item& before = items[places.later(id, -1)];
  const Item& after = items[places.later(id)];
  for (size_t i = 0; i < item.parameters.size(); ++i) {
    const Sym stride = item.parameters[i] - before.parameters[i];
    if (after.parameters[i] - item.parameters[i] != stride ||
        (stride != 0 && !symbols.is_parameter(item.parameters[i]))) {
      return false;
    }
  }
  // An iteration at an end reads from outside what the others read from a neighbour.
  return std::ranges::equal(item.inputs, after.inputs, [&](ItemId own, ItemId next) {
    return places.later(own) == next || places.is_last(own);
  });
}

class Folder {
 public:
  Folder(const std::vector<Item>& items, Symbols& symbols)
      : items_(items), symbols_(symbols), stand_ins_(items.size()), is_left_out_(items.size()) {
    for (ItemId id = 0; id < items.size(); ++id) stand_ins_[id] = id;
    graph_.numbers.resize(items.size());
  }

  void add(const Loop& loop) {
    FoldedLoop& folded = graph_.loops.emplace_back(loop);
    places_.emplace_back(items_.size(), loop);
    for (const Loop::Part& part : loop.parts) {
      for (int64_t iteration = 2; iteration < loop.iterations - 1; ++iteration)
        std::fill_n(is_left_out_.begin() + part.item(iteration, 0), part.length(), true);
      for (int64_t place = 0; place < part.length(); ++place) {
        stand_ins_[part.item(2, place)] = part.item(loop.iterations - 1, place);
        stand_ins_[part.item(loop.iterations - 2, place)] = part.item(1, place);
        const Syms& first = items_[part.item(0, place)].parameters;
        const Syms& second = items_[part.item(1, place)].parameters;
        for (size_t i = 0; i < first.size(); ++i) {
          if (first[i] != second[i])
            folded.progressions.push_back({first[i], int64_t{second[i]} - first[i]});
        }
      }
    }
  }

  FoldedGraph finish() {
    for (ItemId id = 0; id < items_.size(); ++id) {
      if (is_left_out_[id]) continue;
      graph_.numbers[id] = static_cast<ItemId>(graph_.items.size());
      graph_.originals.push_back(id);
      Item& item = graph_.items.emplace_back(items_[id]);
      item.uses = 0;
      if (item.node->primitive->kind == Primitive::Kind::concatenate) shorten(id, item);
      if (is_commit(item)) shorten_commit(id, item);
      for (ItemId& argument : item.arguments) argument = graph_.numbers[stand_ins_[argument]];
      for (ItemId& input : item.inputs) {
        input = graph_.numbers[stand_ins_[input]];
        ++graph_.items[input].uses;
      }
    }
    return std::move(graph_);
  }

 private:
  void shorten_commit(ItemId id, Item& commit) {
    graph_.commits.push_back(graph_.numbers[id]);
    for (const ItemId input : std::exchange(commit.inputs, {})) {
      if (!is_left_out_[input]) commit.inputs.push_back(input);
    }
  }

  void shorten(ItemId id, Item& stack) {
    // An iteration's own concatenation reads only its neighbours, for which others stand in.
    const auto is_lost = [id](const Places& places, ItemId input) {
      return places.is_left_out(input) && places.iteration_of(id) == Places::kOutside;
    };
    std::optional<Sym> first;
    std::vector<bool> is_gone(stack.inputs.size());
    for (size_t loop = 0; loop < places_.size(); ++loop) {
      bool loses_any = false;
      for (size_t place = 0; place < stack.inputs.size(); ++place) {
        if (is_lost(places_[loop], stack.inputs[place])) is_gone[place] = loses_any = true;
      }
      if (!loses_any) continue;
      if (!first) first = add_places(std::ssize(stack.inputs));
      FoldedLoop& folded = graph_.loops[loop];
      const auto taken = stacked_from(stack, folded.loop, places_[loop]).value();
      for (const Progression& one : taken)
        folded.progressions.push_back({*first + one.first, one.stride});
    }
    if (!first) return;
    graph_.stacks.push_back(graph_.numbers[id]);
    const auto all = std::exchange(stack.inputs, {});
    for (Sym place = 0; place < all.size(); ++place) {
      if (is_gone[place]) continue;
      stack.inputs.push_back(all[place]);
      stack.parameters.push_back(*first + place);
    }
    stack.parameters.push_back(symbols_.constant(static_cast<int64_t>(all.size())));
  }

  /// The first of consecutive symbols for 0, 1, 2 …, which are no constants to the planner, so that
  /// they can progress. None is made from another, which would tie it to that one's iteration.
  Sym add_places(int64_t count) {
    for (int64_t place = 0; place < count; ++place) symbols_.constant(place);
    const Sym first = symbols_.count();
    for (int64_t place = 0; place < count; ++place)
      symbols_.append({Formulas::Operation::add, symbols_.zero(), symbols_.constant(place)});
    return first;
  }

  const std::vector<Item>& items_;
  Symbols& symbols_;
  /// For an item that is left out, and that a neighbouring iteration reads, what that reads now.
  std::vector<ItemId> stand_ins_;
  std::vector<bool> is_left_out_;
  FoldedGraph graph_;
  /// For each of its loops.
  std::vector<Places> places_;
};

}  // namespace

bool can_fold(const std::vector<Item>& items, const Loop& loop, const Symbols& symbols) {
  // One iteration must be left out that is no neighbour of those that stay.
  if (loop.iterations < 2 * kRounds) return false;
  const Places places(items.size(), loop);
  const auto is_left_out = [&](ItemId id) { return places.is_left_out(id); };
  for (ItemId id = 0; id < items.size(); ++id) {
    const Item& item = items[id];
    if (places.iteration_of(id) != Places::kOutside) {
      if (is_commit(item) || !is_regular(items, symbols, places, id)) return false;
    } else if (std::ranges::any_of(item.inputs, is_left_out)) {
      if (!(is_stack(items, item) || is_commit(item)) || !stacked_from(item, loop, places))
        return false;
    }
  }
  return true;
}

FoldedGraph fold(const std::vector<Item>& items, const std::vector<Loop>& loops, Symbols& symbols) {
  Folder folder(items, symbols);
  for (const Loop& loop : loops) folder.add(loop);
  return folder.finish();
}

}  // namespace mlx_like::plan

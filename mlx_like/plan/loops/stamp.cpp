#include "mlx_like/plan/loops/stamp.h"

#include <algorithm>
#include <bit>

#include "mlx_like/plan/loops/step_fields.h"
#include "mlx_like/plan/lower/index_checks.h"
#include "mlx_like/runtime/host/interrupts.h"

namespace mlx_like::plan {
namespace {

struct Ignoring {
  void word(int64_t /*value*/) {}
  void program(const Program& /*program*/) {}
};

struct RoundFinder : Ignoring {
  const Relocation& relocation;
  Rounds rounds = 0;

  void symbol(Sym id) { rounds |= relocation.rounds_of_symbol(id); }
  void buffer(BufferId id) { rounds |= relocation.rounds_of_buffer(id); }
};

struct Shifter : Ignoring {
  Relocation& relocation;
  int64_t shift;

  void symbol(Sym& id) { id = relocation.symbol(id, shift); }
  void buffer(BufferId& id) { id = relocation.buffer(id, shift); }
};

/// Lists a step's fields, as they are or as they would be a round later.
struct Lister {
  static constexpr uint32_t kMissing = ~uint32_t{0};

  const Relocation* advancing;
  std::vector<int64_t> words = {};

  void word(int64_t value) { words.push_back(value); }
  // `emit` gives equal programs one address.
  void program(const Program& program) { word(reinterpret_cast<intptr_t>(&program)); }
  void symbol(Sym id) { word(advancing ? advancing->next_symbol(id).value_or(kMissing) : id); }
  void buffer(BufferId id) { word(advancing ? advancing->next_buffer(id).value_or(kMissing) : id); }
};

bool has_middle(Rounds rounds) { return (rounds & kMiddleRound) != 0; }

/// Only a round's own record may refer to the middle one. It moves as a whole, so the last round's
/// cannot refer to the first as well.
bool can_move(Rounds owner, Rounds referred) {
  if (!has_middle(referred)) return true;
  return owner != 0 && (owner != kLastRound || (referred & kFirstRound) == 0);
}

}  // namespace

Stamp::Stamp(FoldedPlan& plan, const FoldedLoop& folded)
    : plan_(plan),
      draft_(plan.draft),
      folded_(folded),
      relocation_(plan.draft, folded),
      check_count_(plan.draft.checks.size()),
      kept_count_(plan.draft.kept.size()) {
  for (const Loop::Part& part : folded.loop.parts) {
    for (int64_t place = 0; place < part.length(); ++place) {
      Family& family = families_.emplace_back(Family{{}, part, place});
      for (int round = 0; round < kRounds; ++round)
        family.items[round] = plan.graph.numbers[part.item(folded.iteration_of(round), place)];
    }
  }
}

bool Stamp::fits() {
  using std::ranges::all_of;
  add_buffers_of_passes();
  return all_of(families_, [this](const Family& family) { return add_buffers(family); }) &&
         all_of(families_, [this](const Family& family) { return hands_on_the_same(family); }) &&
         fuses_nothing_across() && stores_within_each_round() && are_stacks_regular() &&
         hides_the_middle() && are_records_regular() && commits_.fits() && find_patterns();
}

bool Stamp::add_buffers(const Family& family) {
  const auto count_of = [this](ItemId id) { return after(id).buffers - before(id).buffers; };
  const size_t count = count_of(family.items[1]);
  if (count_of(family.items[0]) != count || count_of(family.items[2]) != count) return false;
  for (size_t i = 0; i < count; ++i) {
    std::array<BufferId, kRounds> ids{};
    for (int round = 0; round < kRounds; ++round)
      ids[round] = static_cast<BufferId>(before(family.items[round]).buffers + i);
    const int model = family.model();
    if (relocation_.next_symbol(draft_.buffers[ids[model]].bytes) !=
        draft_.buffers[ids[model + 1]].bytes) {
      return false;
    }
    relocation_.add_buffers(ids, family.part, family.place);
  }
  return true;
}

// No item has made them, so their sizes must tell their rounds. A wrong match leaves no pattern.
void Stamp::add_buffers_of_passes() {
  const auto first = static_cast<BufferId>(plan_.lowered.back().buffers);
  const auto free_one = [&](const auto& is_wanted) -> std::optional<BufferId> {
    for (BufferId id = first; id < draft_.buffers.size(); ++id) {
      if (relocation_.rounds_of_buffer(id) == 0 && is_wanted(draft_.buffers[id].bytes)) return id;
    }
    return {};
  };
  for (BufferId id = first; id < draft_.buffers.size(); ++id) {
    const Sym bytes = draft_.buffers[id].bytes;
    if (relocation_.rounds_of_symbol(bytes) != kMiddleRound) continue;
    const auto earlier =
        free_one([&](Sym other) { return relocation_.next_symbol(other) == bytes; });
    const auto later = free_one([&](Sym other) { return relocation_.next_symbol(bytes) == other; });
    if (earlier && later) relocation_.add_buffers({*earlier, id, *later}, {}, 0);
  }
}

bool Stamp::advance(Syms& symbols) const {
  return std::ranges::all_of(symbols, [this](Sym& symbol) {
    const std::optional<Sym> next = relocation_.next_symbol(symbol);
    symbol = next.value_or(symbol);
    return next.has_value();
  });
}

bool Stamp::advance(Layout& layout) const {
  const std::optional<Sym> offset = relocation_.next_symbol(layout.offset);
  layout.offset = offset.value_or(layout.offset);
  return offset && advance(layout.strides);
}

// The steps alone cannot show this: a chain of views or cheap ops may pass through them all.
bool Stamp::hands_on_the_same(const Family& family) {
  const ItemId earlier = family.items[family.model()];
  const ItemId later = family.items[family.model() + 1];
  Value value = after(earlier).value;
  const auto advance_part = [this](Expr& part) -> std::optional<ExprId> {
    if (part.reads_memory() || part.code == Expr::Code::index) {
      const std::optional<BufferId> buffer = relocation_.next_buffer(part.buffer);
      if (!buffer) return {};
      part.buffer = *buffer;
    }
    const bool has_symbols = part.has_layout() || part.code == Expr::Code::scalar;
    if (has_symbols && !advance(part.layout)) return {};
    return draft_.expressions.intern(std::move(part));
  };
  const Value& next = after(later).value;
  if (!advance(value.shape) || value.shape != next.shape || value.stream != next.stream ||
      draft_.expressions.rewrite(value.expr, advance_part) != next.expr) {
    return false;
  }
  const ItemId middle = family.items[1];
  if (before(middle).copied_bytes != after(middle).copied_bytes) return false;
  if (before(middle).results == after(middle).results) return true;
  Result result = draft_.results[before(earlier).results];
  const Result& next_result = draft_.results[before(later).results];
  return relocation_.next_buffer(result.buffer) == next_result.buffer && advance(result.layout) &&
         result.layout == next_result.layout;
}

// A kernel that takes a value from its registers, or computes it again, keeps no trace of its
// round. So every path from the first round to the last must pass through memory.
bool Stamp::stores_within_each_round() {
  std::vector<bool> is_in_memory(draft_.buffers.size());
  for (const PlacedStep& placed : plan_.steps) {
    for_each_access(placed.step,
                    [&](const Access& access, Use) { is_in_memory[access.buffer] = true; });
  }
  // For each item of the loop, the rounds whose work its readers may take in.
  std::vector<Rounds> taken_in(plan_.graph.items.size());
  for (const Family& family : families_) {
    for (int round = 0; round < kRounds; ++round) taken_in[family.items[round]] = 1 << round;
  }
  for (ItemId id = 0; id < taken_in.size(); ++id) {
    const Rounds own = taken_in[id];
    if (own == 0) continue;
    for (const ItemId input : plan_.graph.items[id].inputs) taken_in[id] |= taken_in[input];
    if ((taken_in[id] & kFirstRound) != 0 && (taken_in[id] & kLastRound) != 0) return false;
    const Expr& value = draft_.expressions[after(id).value.expr];
    if (value.code == Expr::Code::load && is_in_memory[value.buffer])
      taken_in[id] = own | rounds_of(value.buffer, value.layout);
  }
  return true;
}

// Work joins a kernel or a product only within some distance, which folding has shortened.
bool Stamp::fuses_nothing_across() const {
  for (const Loop::Part& part : folded_.loop.parts) {
    const ItemId first =
        plan_.graph.numbers[part.item(part.stride > 0 ? 0 : folded_.loop.iterations - 1, 0)];
    const auto length = static_cast<ItemId>(part.length());
    for (ItemId round = 1; round < kRounds; ++round) {
      if (joins(before(first + round * length), before(first + (round + 1) * length))) return false;
    }
  }
  return std::ranges::none_of(plan_.graph.stacks, [this](ItemId stack) {
    return after(stack).steps != before(stack).steps && joins(after(stack), before(stack));
  });
}

/// Whether anything that was made after `later` has joined what there was at `earlier`.
bool Stamp::joins(const LoweredItem& earlier, const LoweredItem& later) const {
  const std::vector<size_t>& readers = draft_.joined_readers;
  const auto is_earlier = [&](size_t step) { return step < earlier.steps; };
  const auto spans = [&](const PlacedStep& placed) {
    const auto* product = std::get_if<ProductStep>(std::get_if<Step>(&placed.step));
    if (product == nullptr) return false;
    bool has_earlier = false;
    bool has_later = false;
    for_each_access(*product, [&](const Access& access, Use use) {
      if (use != Use::write || draft_.buffers[access.buffer].is_written_in_parts) return;
      has_earlier |= access.buffer < earlier.buffers;
      has_later |= access.buffer >= std::max(earlier.buffers, later.buffers);
    });
    return has_earlier && has_later;
  };
  return std::any_of(readers.begin() + later.joined_readers, readers.end(), is_earlier) ||
         std::ranges::any_of(plan_.steps, spans);
}

Rounds Stamp::rounds_of(BufferId buffer, const Layout& layout) const {
  Rounds rounds = relocation_.rounds_of_buffer(buffer);
  for (const Sym stride : layout.strides) rounds |= relocation_.rounds_of_symbol(stride);
  return rounds | relocation_.rounds_of_symbol(layout.offset);
}

// A node may have a narrower shape than its item's value (epilogues.h).
bool Stamp::are_stacks_regular() const {
  return std::ranges::all_of(plan_.graph.stacks, [this](ItemId id) {
    const Item& stack = plan_.graph.items[id];
    return std::ranges::all_of(stack.inputs, [&](ItemId input) {
      return after(input).value.shape[stack.node->attributes[0]] == draft_.symbols.one();
    });
  });
}

/// Whether no value outside the loop refers to the middle round. There it could mean the second
/// iteration or the last but one, and might be handed back to the loop's first or last.
bool Stamp::hides_the_middle() {
  std::vector<bool> is_own(plan_.graph.items.size());
  for (const Family& family : families_) {
    for (const ItemId id : family.items) is_own[id] = true;
  }
  for (ItemId id = 0; id < is_own.size(); ++id) {
    if (is_own[id]) continue;
    const Value& value = after(id).value;
    Rounds rounds = 0;
    for (const Sym extent : value.shape) rounds |= relocation_.rounds_of_symbol(extent);
    for (const ExprId part : draft_.expressions.parts({value.expr})) {
      const Expr& expr = draft_.expressions[part];
      if (expr.reads_memory()) rounds |= rounds_of(expr.buffer, expr.layout);
    }
    if (has_middle(rounds)) return false;
  }
  return true;
}

/// Whether the buffers, results and checks can all be moved to where they belong.
bool Stamp::are_records_regular() {
  for (BufferId id = 0; id < draft_.buffers.size(); ++id) {
    if (!can_move(relocation_.rounds_of_buffer(id),
                  relocation_.rounds_of_symbol(draft_.buffers[id].bytes))) {
      return false;
    }
    // Copies from round to round may start with a sort's positions, and end with any indices.
    const std::optional<BufferId> source = source_of_positions(draft_, id);
    if (source && has_middle(relocation_.rounds_of_buffer(id)) &&
        (relocation_.rounds_of_buffer(*source) & ~kMiddleRound) != 0) {
      return false;
    }
  }
  std::vector<Rounds> owners(draft_.results.size());
  for (const Family& family : families_) {
    for (int round = 0; round < kRounds; ++round) {
      const ItemId id = family.items[round];
      if (before(id).results != after(id).results) owners[before(id).results] = 1 << round;
    }
  }
  for (size_t i = 0; i < owners.size(); ++i) {
    const Result& result = draft_.results[i];
    if (!can_move(owners[i], rounds_of(result.buffer, result.layout))) return false;
  }
  return std::ranges::all_of(draft_.checks, [this](const PlannedCheck& check) {
    return can_move(relocation_.rounds_of_buffer(check.word),
                    relocation_.rounds_of_symbol(check.extent)) &&
           has_own_indices(check);
  });
}

/// Whether its indices are those of its own round, or of no iteration that others stand for.
bool Stamp::has_own_indices(const PlannedCheck& check) const {
  if (draft_.commits.empty() || !check.indices) return true;
  const Loop::Part* part = folded_.loop.part_of(*check.indices);
  if (part == nullptr) return true;
  const Rounds own = relocation_.rounds_of_buffer(check.word);
  const int64_t iteration = part->iteration_of(*check.indices);
  return own == 0 ? iteration != 1 : iteration == folded_.iteration_of(std::countr_zero(own));
}

bool Stamp::precedes(const PlacedStep& earlier, const PlacedStep& later) const {
  Lister expected{&relocation_};
  Lister found{nullptr};
  visit_fields(earlier.step, expected);
  visit_fields(later.step, found);
  return earlier.stream == later.stream && expected.words == found.words;
}

bool Stamp::find_patterns() {
  const std::vector<PlacedStep>& steps = plan_.steps;
  std::vector<Rounds> rounds;
  for (const PlacedStep& placed : steps) {
    RoundFinder finder{{}, relocation_};
    visit_fields(placed.step, finder);
    rounds.push_back(finder.rounds);
  }
  const auto is_model = [](Rounds some) { return has_middle(some) && (some & kLastRound) == 0; };
  for (size_t first = 0; first < steps.size(); ++first) {
    if (!is_model(rounds[first])) continue;
    const size_t count =
        std::find_if_not(rounds.begin() + first, rounds.end(), is_model) - (rounds.begin() + first);
    const auto recurs_at = [&](size_t other) {
      return std::equal(steps.begin() + first, steps.begin() + first + count, steps.begin() + other,
                        [this](const PlacedStep& model, const PlacedStep& next) {
                          return precedes(model, next);
                        });
    };
    if (first + 2 * count <= steps.size() && recurs_at(first + count)) {
      patterns_.push_back({first, count, false});
    } else if (first >= count && recurs_at(first - count)) {
      patterns_.push_back({first - count, count, true});
    } else {
      return false;
    }
    std::fill_n(rounds.begin() + patterns_.back().first, 2 * count, 0);
  }
  return std::ranges::none_of(rounds, has_middle);
}

bool Stamp::unfold(const std::vector<Item>& items) {
  if (!relocation_.unfold(items)) return false;
  const int64_t left_out = folded_.loop.iterations - kRounds;
  for (const Family& family : families_) {
    const ItemId middle = family.items[1];
    const int updates = after(middle).in_place_updates - before(middle).in_place_updates;
    draft_.in_place_updates += updates * static_cast<int>(left_out);
    if (before(middle).results != after(middle).results) unfold_results(family, items);
  }
  unfold_checks(items);
  commits_.unfold(items);
  for (size_t i = 0; i < kept_count_; ++i) {
    const BufferId id = draft_.kept[i];
    if (!has_middle(relocation_.rounds_of_buffer(id))) continue;
    for (int64_t shift = 1; shift <= left_out; ++shift)
      draft_.kept.push_back(relocation_.buffer(id, shift));
  }
  return true;
}

Result Stamp::shifted(Result result, int64_t shift) {
  result.buffer = relocation_.buffer(result.buffer, shift);
  result.layout.offset = relocation_.symbol(result.layout.offset, shift);
  for (Sym& stride : result.layout.strides) stride = relocation_.symbol(stride, shift);
  return result;
}

void Stamp::unfold_results(const Family& family, const std::vector<Item>& items) {
  std::vector<Result>& results = draft_.results;
  const size_t middle = before(family.items[1]).results;
  for (int64_t iteration = 2; iteration < folded_.loop.iterations - 1; ++iteration) {
    results.push_back(shifted(results[middle], iteration - 1));
    results.back().node = items[family.part.item(iteration, family.place)].origin;
  }
  for (int round = 1; round < kRounds; ++round) {
    Result& result = results[before(family.items[round]).results];
    if (const auto shift = relocation_.shift_home(round, rounds_of(result.buffer, result.layout)))
      result = shifted(result, *shift);
  }
}

void Stamp::unfold_checks(const std::vector<Item>& items) {
  const int64_t left_out = folded_.loop.iterations - kRounds;
  for (size_t i = 0; i < check_count_; ++i) {
    const PlannedCheck model = draft_.checks[i];
    const Rounds own = relocation_.rounds_of_buffer(model.word);
    if (own == 0 || own == kFirstRound) continue;
    const int round = own == kMiddleRound ? 1 : 2;
    if (const auto shift =
            relocation_.shift_home(round, relocation_.rounds_of_symbol(model.extent)))
      draft_.checks[i].extent = relocation_.symbol(model.extent, *shift);
    const Loop::Part* of_indices = model.indices ? folded_.loop.part_of(*model.indices) : nullptr;
    for (int64_t shift = 1; own == kMiddleRound && shift <= left_out; ++shift) {
      const Item& item = items[relocation_.maker(model.word, shift)];
      PlannedCheck& check = draft_.checks.emplace_back(model);
      check.node = item.origin;
      check.position = item.position;
      check.word = relocation_.buffer(model.word, shift);
      check.extent = relocation_.symbol(model.extent, shift);
      if (of_indices != nullptr) check.indices = *model.indices + shift * of_indices->stride;
    }
  }
}

void Stamp::write(const Pattern& pattern, std::vector<PlacedStep>& steps) {
  const size_t first = pattern.first + (pattern.is_reversed ? pattern.count : 0);
  const int64_t last_shift = folded_.loop.iterations - 2;
  for (int64_t number = 0; number <= last_shift; ++number) {
    InterruptWatch::poll();
    Shifter shifter{{}, relocation_, pattern.is_reversed ? last_shift - number : number};
    for (size_t i = first; i < first + pattern.count; ++i)
      visit_fields(steps.emplace_back(plan_.steps[i]).step, shifter);
  }
}

}  // namespace mlx_like::plan

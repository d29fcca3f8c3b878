#include "mlx_like/plan/loops/relocation.h"

#include <algorithm>
#include <bit>
#include <tuple>

#include "mlx_like/runtime/host/interrupts.h"

namespace mlx_like::plan {
namespace {

/// The formulas and guards that unfolding may make for each item of the graph. What follows a loop
/// may build any number of them on its last extents, and each would be copied for every iteration.
constexpr size_t kMaxCopiesPerItem = 32;

int earliest_of(Rounds rounds) { return std::countr_zero(rounds); }
int latest_of(Rounds rounds) { return std::bit_width(unsigned{rounds}) - 1; }

auto key_of(Formulas::Comparison comparison, Sym a, Sym b) {
  if (comparison == Formulas::Comparison::equal && a > b) std::swap(a, b);
  return std::tuple(comparison, a, b);
}

}  // namespace

Relocation::Relocation(Draft& draft, const FoldedLoop& folded)
    : draft_(draft),
      folded_(folded),
      iterations_(folded.loop.iterations),
      symbols_(draft.symbols.count()),
      buffers_(draft.buffers.size()) {
  for (uint32_t family = 0; family < folded.progressions.size(); ++family) {
    const auto of_round = [&](int round) {
      return folded.progressions[family].at(folded.iteration_of(round));
    };
    for (int round = 0; round < kRounds; ++round) {
      symbols_[of_round(round)] = {static_cast<Rounds>(1 << round), true, family,
                                   round + 1 < kRounds ? of_round(round + 1) : kNone};
    }
    for (int64_t iteration = 2; iteration < iterations_ - 1; ++iteration)
      symbols_[folded.progressions[family].at(iteration)].is_left_out = true;
  }
  find_families();
  for (const Formulas::Guard& guard : draft.symbols.guards()) {
    if (rounds_of(guard) != 0 && !is_any_left_out(guard.a, guard.b)) guards_.push_back(guard);
  }
}

void Relocation::find_families() {
  std::vector<Sym> formulas;
  for (Sym id = draft_.symbols.parameter_count(); id < symbols_.size(); ++id) {
    Formulas::Entry entry = draft_.symbols.formula_of(id);
    Member& member = symbols_[id];
    if (member.is_progression || entry.operation == Formulas::Operation::constant) continue;
    member.is_left_out |= is_any_left_out(entry.a, entry.b);
    if (member.is_left_out) continue;
    member.rounds = rounds_of_symbol(entry.a) | rounds_of_symbol(entry.b);
    if (member.rounds == 0) continue;
    formulas.push_back(id);
    entry.a = next_symbol(entry.a).value_or(kNone);
    entry.b = next_symbol(entry.b).value_or(kNone);
    member.next = draft_.symbols.find(entry).value_or(kNone);
  }
  std::ranges::stable_sort(formulas, {}, [&](Sym id) { return earliest_of(symbols_[id].rounds); });
  for (const Sym id : formulas) {
    Member& member = symbols_[id];
    if (member.family == kNone) member.family = formula_families_++;
    if (member.next != kNone) symbols_[member.next].family = member.family;
  }
}

void Relocation::add_buffers(const std::array<BufferId, kRounds>& ids, const Loop::Part& part,
                             int64_t place) {
  for (int round = 0; round < kRounds; ++round) {
    buffers_[ids[round]] = {.rounds = static_cast<Rounds>(1 << round),
                            .family = static_cast<uint32_t>(buffer_families_.size()),
                            .next = round + 1 < kRounds ? ids[round + 1] : kNone};
  }
  buffer_families_.push_back({ids, part, place});
}

std::optional<Sym> Relocation::next_symbol(Sym symbol) const {
  const Member& member = symbols_[symbol];
  if (member.rounds == 0) return symbol;
  return member.next == kNone ? std::nullopt : std::optional(member.next);
}

std::optional<BufferId> Relocation::next_buffer(BufferId id) const {
  const Member& member = buffers_[id];
  if (member.rounds == 0) return id;
  return member.next == kNone ? std::nullopt : std::optional(member.next);
}

bool Relocation::unfold(const std::vector<Item>& items) {
  if ((formula_families_ + guards_.size()) * iterations_ > kMaxCopiesPerItem * items.size())
    return false;
  formulas_.assign(formula_families_ * iterations_, kNone);
  std::vector<DraftBuffer>& buffers = draft_.buffers;
  first_new_buffer_ = static_cast<BufferId>(buffers.size());
  buffers.reserve(buffers.size() + buffer_families_.size() * (iterations_ - kRounds));
  for (int64_t shift = 1; shift < iterations_ - 2; ++shift) {
    for (const BufferFamily& family : buffer_families_) {
      DraftBuffer& copy = buffers.emplace_back(buffers[family.ids[1]]);
      copy.bytes = symbol(copy.bytes, shift);
      copy.recipe.reset();
      if (copy.leaf) copy.leaf = items[maker(family.ids[1], shift)].origin;
    }
  }
  for (const BufferFamily& family : buffer_families_) {
    for (int round = 1; round < kRounds; ++round) {
      Sym& bytes = buffers[family.ids[round]].bytes;
      if (const auto shift = shift_home(round, rounds_of_symbol(bytes)))
        bytes = symbol(bytes, *shift);
    }
  }
  return unfold_guards();
}

std::optional<int64_t> Relocation::shift_home(int round, Rounds referred) const {
  const Rounds stand_in = round == 1 ? kLastRound : kMiddleRound;
  if ((referred & stand_in) == 0) return {};
  return folded_.iteration_of(round) - round;
}

Rounds Relocation::rounds_of(const Formulas::Guard& guard) const {
  return rounds_of_symbol(guard.a) | rounds_of_symbol(guard.b);
}

// To ask every iteration all that any round was asked is more than enough.
bool Relocation::unfold_guards() {
  std::vector<std::tuple<Formulas::Comparison, Sym, Sym>> implied;
  for (const Formulas::Guard& guard : guards_) {
    const std::optional<Sym> a = next_symbol(guard.a);
    const std::optional<Sym> b = next_symbol(guard.b);
    if (a && b) implied.push_back(key_of(guard.comparison, *a, *b));
  }
  std::ranges::sort(implied);
  for (const Formulas::Guard& guard : guards_) {
    InterruptWatch::poll();
    if (std::ranges::binary_search(implied, key_of(guard.comparison, guard.a, guard.b))) continue;
    const int64_t end = iterations_ - latest_of(rounds_of(guard));
    for (int64_t shift = -earliest_of(rounds_of(guard)); shift < end; ++shift) {
      if (!draft_.symbols.require(
              {guard.comparison, guard.outcome, symbol(guard.a, shift), symbol(guard.b, shift)})) {
        return false;
      }
    }
  }
  return true;
}

Sym& Relocation::copy_of_formula(Sym formula, int64_t shift) {
  const Member& member = symbols_[formula];
  return formulas_[(earliest_of(member.rounds) + shift) * formula_families_ + member.family];
}

Sym Relocation::known_symbol(Sym symbol, int64_t shift) {
  const Member& member = symbols_[symbol];
  if (member.rounds == 0) return symbol;
  if (!member.is_progression) return copy_of_formula(symbol, shift);
  return folded_.progressions[member.family].at(earliest_of(member.rounds) + shift);
}

// A formula can be as deep as a concatenation is long.
Sym Relocation::symbol(Sym symbol, int64_t shift) {
  Sym made = known_symbol(symbol, shift);
  if (made != kNone) return made;
  for (Syms path{symbol}; !path.empty();) {
    Formulas::Entry entry = draft_.symbols.formula_of(path.back());
    const Sym a = known_symbol(entry.a, shift);
    const Sym b = known_symbol(entry.b, shift);
    if (a == kNone || b == kNone) {
      path.push_back(a == kNone ? entry.a : entry.b);
      continue;
    }
    entry.a = a;
    entry.b = b;
    made = copy_of_formula(path.back(), shift) = draft_.symbols.append(entry);
    path.pop_back();
  }
  return made;
}

BufferId Relocation::buffer(BufferId id, int64_t shift) const {
  const Member& member = buffers_[id];
  if (member.rounds == 0) return id;
  const int64_t iteration = earliest_of(member.rounds) + shift;
  const std::array<BufferId, kRounds>& ids = buffer_families_[member.family].ids;
  if (iteration < 2) return ids[iteration];
  if (iteration == iterations_ - 1) return ids.back();
  return static_cast<BufferId>(first_new_buffer_ + (iteration - 2) * buffer_families_.size() +
                               member.family);
}

ItemId Relocation::maker(BufferId id, int64_t shift) const {
  const BufferFamily& family = buffer_families_[buffers_[id].family];
  return family.part.item(earliest_of(buffers_[id].rounds) + shift, family.place);
}

}  // namespace mlx_like::plan

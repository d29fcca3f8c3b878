#pragma once

#include <array>
#include <optional>
#include <vector>

#include "mlx_like/plan/loops/folding.h"
#include "mlx_like/plan/lower/draft.h"

namespace mlx_like::plan {

/// The rounds (folding.h) of a loop to which something refers, a bit each.
using Rounds = uint8_t;
inline constexpr Rounds kFirstRound = 1, kMiddleRound = 2, kLastRound = 4;

/// Moves the symbols and buffers of a folded loop to other iterations. Those that refer to no round
/// stay as they are.
class Relocation {
 public:
  /// For a draft whose steps are finished.
  Relocation(Draft& draft, const FoldedLoop& folded);

  /// Declares one buffer of each round to be the same one, which the given item of the part makes.
  /// Only a leaf and a status word need to name one.
  void add_buffers(const std::array<BufferId, kRounds>& ids, const Loop::Part& part, int64_t place);

  Rounds rounds_of_symbol(Sym symbol) const { return symbols_[symbol].rounds; }
  Rounds rounds_of_buffer(BufferId id) const { return buffers_[id].rounds; }

  /// The same one round later, if the folded graph has it.
  std::optional<Sym> next_symbol(Sym symbol) const;
  std::optional<BufferId> next_buffer(BufferId id) const;

  /// Makes the buffers of the iterations that were left out, and gives every iteration the guards
  /// of the rounds. False if one has another outcome there, or if they are too many.
  bool unfold(const std::vector<Item>& items);

  /// The middle round and the last stand in for each other's neighbour. If a record of one of them
  /// refers to the other, this is the shift that takes it to the real neighbour.
  std::optional<int64_t> shift_home(int round, Rounds referred) const;

  // After `unfold`, these take what refers to round r to iteration r + `shift`.
  Sym symbol(Sym symbol, int64_t shift);
  BufferId buffer(BufferId id, int64_t shift) const;
  /// The item of the whole graph that makes that buffer.
  ItemId maker(BufferId id, int64_t shift) const;

 private:
  static constexpr uint32_t kNone = ~uint32_t{0};

  /// Those that differ only in their iteration are one *family*.
  struct Member {
    Rounds rounds = 0;
    bool is_progression = false;
    uint32_t family = kNone;
    Sym next = kNone;
    /// It refers to an iteration that is left out, so a pass over the whole graph has made it.
    bool is_left_out = false;
  };

  struct BufferFamily {
    std::array<BufferId, kRounds> ids;
    Loop::Part part;
    int64_t place;
  };

  void find_families();
  bool is_any_left_out(Sym a, Sym b) const {
    return symbols_[a].is_left_out || symbols_[b].is_left_out;
  }
  Rounds rounds_of(const Formulas::Guard& guard) const;
  bool unfold_guards();
  /// These two give kNone for a formula that has not been copied to there yet.
  Sym& copy_of_formula(Sym formula, int64_t shift);
  Sym known_symbol(Sym symbol, int64_t shift);

  Draft& draft_;
  const FoldedLoop& folded_;
  const int64_t iterations_;
  /// For the symbols and buffers of the folded graph.
  std::vector<Member> symbols_;
  std::vector<Member> buffers_;
  std::vector<BufferFamily> buffer_families_;
  /// Those that refer to a round.
  std::vector<Formulas::Guard> guards_;
  uint32_t formula_families_ = 0;
  /// By iteration and then by family, those that have been made.
  std::vector<Sym> formulas_;
  BufferId first_new_buffer_ = 0;
};

}  // namespace mlx_like::plan

// A graph in which each loop has only three iterations: its first, its second and its last.
#pragma once

#include <vector>

#include "mlx_like/plan/loops/loop.h"

namespace mlx_like::plan {

/// The iterations that stay are numbered 0, 1 and 2 in the folded graph. These are their *rounds*.
inline constexpr int kRounds = 3;

/// A symbol that each iteration has anew: `first + iteration * stride`.
struct Progression {
  Sym first;
  int64_t stride;

  Sym at(int64_t iteration) const { return static_cast<Sym>(first + iteration * stride); }
};

struct FoldedLoop {
  Loop loop;
  std::vector<Progression> progressions;

  int64_t iteration_of(int round) const {
    return round < kRounds - 1 ? round : loop.iterations - 1;
  }
};

struct FoldedGraph {
  std::vector<Item> items;
  /// For each item of the whole graph that stays, its number here.
  std::vector<ItemId> numbers;
  /// For each item here, its number there.
  std::vector<ItemId> originals;
  std::vector<FoldedLoop> loops;
  /// The concatenations that have lost inputs.
  std::vector<ItemId> stacks;
  /// None lies in a loop.
  std::vector<ItemId> commits;
};

/// Whether every iteration reads as the one before it does, from itself, from its neighbours or
/// from outside the loop, and nothing but a stack or a commit of all iterations reads those in the
/// middle.
bool can_fold(const std::vector<Item>& items, const Loop& loop, const Symbols& symbols);

/// The loops must allow it. A stack that loses inputs gets parameters: each input's place, and then
/// the extent of the whole.
FoldedGraph fold(const std::vector<Item>& items, const std::vector<Loop>& loops, Symbols& symbols);

}  // namespace mlx_like::plan

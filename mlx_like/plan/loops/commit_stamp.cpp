#include "mlx_like/plan/loops/commit_stamp.h"

#include <algorithm>
#include <unordered_map>

namespace mlx_like::plan {
namespace {

std::unordered_map<uint32_t, Rollback> by_position(const Commit& commit) {
  std::unordered_map<uint32_t, Rollback> all(commit.rollbacks.size());
  for (const Rollback& rollback : commit.rollbacks) all.emplace(rollback.position, rollback);
  return all;
}

}  // namespace

bool CommitStamp::fits() {
  return std::ranges::all_of(plan_.graph.commits, [this](ItemId id) {
    // Otherwise it has stored values, or sealed those of several streams, in some of the rounds.
    const LoweredItem& before = plan_.before(id);
    const LoweredItem& after = plan_.after(id);
    return after.buffers == before.buffers && after.steps <= before.steps + 1 &&
           rollbacks_fit(plan_.graph.items[id]);
  });
}

bool CommitStamp::rollbacks_fit(const Item& item) {
  const auto commit = std::ranges::find(draft_.commits, item.position, &Commit::position);
  if (commit == draft_.commits.end()) return true;
  const FoldedGraph& graph = plan_.graph;
  const std::unordered_map<uint32_t, Rollback> rollbacks = by_position(*commit);
  const auto rollback_of = [&](ItemId input) {
    const auto found = rollbacks.find(graph.items[input].position);
    return found != rollbacks.end() ? &found->second : nullptr;
  };
  for (const ItemId input : item.inputs) {
    const Rollback* own = rollback_of(input);
    const ItemId original = graph.originals[input];
    const Loop::Part* part = folded_.loop.part_of(original);
    if (part == nullptr) {
      if (own != nullptr && (rounds_of(*own) & kMiddleRound) != 0) return false;
      continue;
    }
    if (own == nullptr) return false;
    if (part->iteration_of(original) != 1) continue;
    const auto of_round = [&](int round) {
      return rollback_of(
          graph.numbers[original + (folded_.iteration_of(round) - 1) * part->stride]);
    };
    const Rollback* first = of_round(0);
    const Rollback* last = of_round(2);
    if (first == nullptr || last == nullptr || rounds_of(*own) != kMiddleRound ||
        !precedes(*first, *own) || !precedes(*own, *last)) {
      return false;
    }
    models_.push_back(
        {static_cast<size_t>(commit - draft_.commits.begin()), *own, original, part->stride});
  }
  return true;
}

Rounds CommitStamp::rounds_of(const Rollback& rollback) const {
  return relocation_.rounds_of_buffer(rollback.target) |
         relocation_.rounds_of_buffer(rollback.earlier) |
         relocation_.rounds_of_symbol(rollback.earlier_offset);
}

bool CommitStamp::precedes(const Rollback& earlier, const Rollback& later) const {
  return relocation_.next_buffer(earlier.target) == later.target &&
         relocation_.next_buffer(earlier.earlier) == later.earlier &&
         relocation_.next_symbol(earlier.earlier_offset) == later.earlier_offset;
}

void CommitStamp::unfold(const std::vector<Item>& items) {
  for (const auto& [commit, model, item, stride] : models_) {
    for (int64_t shift = 1; shift <= folded_.loop.iterations - kRounds; ++shift) {
      draft_.commits[commit].rollbacks.push_back(
          {items[item + shift * stride].position, relocation_.buffer(model.target, shift),
           relocation_.buffer(model.earlier, shift),
           relocation_.symbol(model.earlier_offset, shift), model.is_scalar});
    }
  }
}

void order_rollbacks(Draft& draft) {
  const Ancestry& ancestry = draft.ancestry;
  for (Commit& commit : draft.commits) {
    std::unordered_map<uint32_t, Rollback> rollbacks = by_position(commit);
    commit.rollbacks.clear();
    for (const uint32_t input : ancestry.inputs_of(ancestry.values[commit.position])) {
      if (const auto found = rollbacks.extract(input)) commit.rollbacks.push_back(found.mapped());
    }
  }
}

}  // namespace mlx_like::plan

#pragma once

#include <optional>
#include <vector>

#include "mlx_like/plan/loops/commit_stamp.h"
#include "mlx_like/plan/loops/folded_plan.h"
#include "mlx_like/plan/loops/relocation.h"

namespace mlx_like::plan {

/// Writes out the iterations of one loop that a folded plan lacks, as copies of the middle round.
class Stamp {
 public:
  /// `count` steps from `first`, and as many after them, of which one half is the other a round
  /// later.
  struct Pattern {
    size_t first;
    size_t count;
    /// The later round comes first, as in a backward pass.
    bool is_reversed;
  };

  Stamp(FoldedPlan& plan, const FoldedLoop& folded);
  Stamp(const Stamp&) = delete;
  Stamp& operator=(const Stamp&) = delete;

  /// Whether the planner was in a steady state: the middle round hands on what it was handed, and
  /// every step that refers to it lies in a pattern. Only then may the other methods be called.
  bool fits();
  const std::vector<Pattern>& patterns() const { return patterns_; }

  /// Completes the draft, once all loops have been seen to fit. False as
  /// `Relocation::unfold` is.
  bool unfold(const std::vector<Item>& items);
  /// Appends the steps of all iterations that a pattern stands for.
  void write(const Pattern& pattern, std::vector<PlacedStep>& steps);

 private:
  /// One item of the folded graph for each round.
  struct Family {
    std::array<ItemId, kRounds> items;
    Loop::Part part;
    int64_t place;

    /// The earlier of the two rounds that are lowered last, which must be alike.
    int model() const { return part.stride > 0 ? 1 : 0; }
  };

  const LoweredItem& before(ItemId id) const { return plan_.before(id); }
  const LoweredItem& after(ItemId id) const { return plan_.after(id); }

  bool add_buffers(const Family& family);
  void add_buffers_of_passes();
  bool hands_on_the_same(const Family& family);
  bool stores_within_each_round();
  bool fuses_nothing_across() const;
  bool joins(const LoweredItem& earlier, const LoweredItem& later) const;
  bool are_stacks_regular() const;
  bool hides_the_middle();
  bool are_records_regular();
  bool has_own_indices(const PlannedCheck& check) const;
  bool find_patterns();
  bool precedes(const PlacedStep& earlier, const PlacedStep& later) const;
  bool advance(Layout& layout) const;
  bool advance(Syms& symbols) const;
  Rounds rounds_of(BufferId buffer, const Layout& layout) const;
  Result shifted(Result result, int64_t shift);
  void unfold_results(const Family& family, const std::vector<Item>& items);
  void unfold_checks(const std::vector<Item>& items);

  FoldedPlan& plan_;
  Draft& draft_;
  const FoldedLoop& folded_;
  Relocation relocation_;
  CommitStamp commits_{plan_, folded_, relocation_};
  std::vector<Family> families_;
  std::vector<Pattern> patterns_;
  /// The sizes of the draft's lists before any loop was unfolded.
  const size_t check_count_;
  const size_t kept_count_;
};

}  // namespace mlx_like::plan

#pragma once

#include <vector>

#include "mlx_like/plan/loops/folded_plan.h"
#include "mlx_like/plan/loops/relocation.h"

namespace mlx_like::plan {

/// Writes out the rollbacks of the iterations of one loop that a folded plan's commits lack.
class CommitStamp {
 public:
  CommitStamp(FoldedPlan& plan, const FoldedLoop& folded, Relocation& relocation)
      : plan_(plan), draft_(plan.draft), folded_(folded), relocation_(relocation) {}

  /// Whether each round's rollbacks are those of the round before, and refer to no other round. The
  /// relocation must have its buffers.
  bool fits();

  /// It follows the relocation's `unfold`. Each commit gets its copies at its end.
  void unfold(const std::vector<Item>& items);

 private:
  /// A rollback of the middle round, and the tentative item of the whole graph that it is for.
  struct Model {
    size_t commit;
    Rollback rollback;
    ItemId item;
    int64_t stride;
  };

  bool rollbacks_fit(const Item& item);
  Rounds rounds_of(const Rollback& rollback) const;
  bool precedes(const Rollback& earlier, const Rollback& later) const;

  FoldedPlan& plan_;
  Draft& draft_;
  const FoldedLoop& folded_;
  Relocation& relocation_;
  std::vector<Model> models_;
};

/// Puts each commit's rollbacks in the order of its inputs, once all loops are unfolded.
void order_rollbacks(Draft& draft);

}  // namespace mlx_like::plan

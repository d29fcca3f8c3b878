#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "mlx_like/runtime/action.h"
#include "mlx_like/runtime/streams/worker.h"
#include "mlx_like/runtime/tasks/index_status.h"
#include "mlx_like/runtime/tasks/task_memory.h"

namespace mlx_like {

/// Steps that run back to back on one stream, with waits only before them and a signal only after.
///
/// Its steps number the buffers so: first those that each run is given, then the temporaries, which
/// lie in an arena that the run leases.
struct Segment {
  std::shared_ptr<Worker> worker;
  /// It has steps, or else one action.
  std::vector<Step> steps;
  std::optional<ActionStep> action;
  /// For each buffer that a run is given.
  std::vector<Use> uses;
  /// For each temporary, in bytes.
  std::vector<Param> arena_offsets;
  std::vector<Param> temporary_bytes;
  Param arena_bytes = 0;
  /// The points that its steps visit, if they are all fused.
  std::optional<Param> points;
  /// It writes nothing that a later evaluation, or another GPU task, will read.
  bool serves_only_the_cpu = false;
  /// The plan's next one that has steps for the same worker.
  const Segment* next = nullptr;
  /// Filled on the first run, or on that of an earlier one.
  std::shared_ptr<Prepared> prepared = std::make_shared<Prepared>();
};

/// One run of a segment.
class SegmentTask : public Task {
 public:
  SegmentTask(std::shared_ptr<const Segment> segment,
              std::shared_ptr<const std::vector<int64_t>> params,
              std::shared_ptr<const BoundAction> action);

  /// Gives the next buffer, in the order of the segment's `uses`. Needs the scheduling lock.
  void bind(const BufferRef& buffer);

  /// In the debug mode, the op that its failures name (debug.h).
  void set_site(const char* site) { site_ = site; }

  /// For a host call, which must not act on values that a bad index has spoiled, and for a
  /// collective, which tells the other members.
  void depend_on(IndexStatusRef index_status) { index_status_ = std::move(index_status); }
  /// For a collective: the word in which it reports what the members have told it.
  BufferRef make_status_word();

  bool needs_marker() const override { return !segment_->serves_only_the_cpu || !is_brief(); }
  std::string describe() const override;
  bool runs_user_code() const override { return action_ && !worker().on_gpu(); }
  std::span<const BufferRef> buffers() const override { return buffers_; }
  void hold() override;
  void run(const Run& run) override;
  void spoil(const FailureRef& failure) override;

  bool is_warm() const override { return segment_->prepared->has_run; }
  bool is_brief() const override;
  bool reserve() override;

 private:
  BufferUses operands() const;
  FailureRef first_failure() const;
  void keep_for_capture(Queue& queue);
  bool find_room(const Run& run);
  void run_steps(const Run& run);
  void run_action(const Run& run);
  void call_action(Queue& queue);

  const std::shared_ptr<const Segment> segment_;
  const std::shared_ptr<const std::vector<int64_t>> params_;
  const std::shared_ptr<const BoundAction> action_;
  SmallVector<BufferRef> buffers_;
  BufferRef arena_;
  BufferRef scratch_;
  IndexStatusRef index_status_;
  BufferRef status_word_;
  const char* site_ = nullptr;
};

}  // namespace mlx_like

// How an update that has failed gets its earlier values back.
#pragma once

#include <memory>
#include <vector>

#include "mlx_like/runtime/streams/worker.h"
#include "mlx_like/runtime/tasks/index_status.h"
#include "mlx_like/runtime/tasks/storage.h"

namespace mlx_like {

/// What the rollback tasks of one update share: the first failure that any of them has met.
class UpdateOutcome final : public PossibleFailure {
 public:
  /// Every task is added before the first one is pushed.
  void add_task(FenceRef fence) { tasks_.push_back(std::move(fence)); }
  /// Queues a task that notes the failure of a value that has just been queued, and that the
  /// update depends on. It needs the scheduling lock, and comes before any rollback is pushed.
  static void watch(const std::shared_ptr<UpdateOutcome>& outcome, const BufferRef& value);
  /// Blocks until those tasks have run.
  void await_watched() const;
  /// Notes a failure, which may be null, and returns the first so far.
  FailureRef merge(const FailureRef& failure);

  FenceRef pending() override;
  const FailureRef& failure() const override { return failure_; }

 private:
  std::vector<FenceRef> tasks_;
  std::vector<FenceRef> watchers_;
  FailureRef failure_;
};

/// Follows the kernels that write some of an update's values, and is their last writer. Its thread
/// waits for the update's checks of indices and host calls, while the device goes on. If the
/// update has failed, it copies the earlier values over the new ones. Where there is no memory
/// for that, the new value shares the earlier one's buffer.
class RollbackTask : public Task {
 public:
  /// `indices` may be null, and depends only on tasks that are pushed before this one.
  RollbackTask(Worker& worker, IndexStatusRef indices, std::shared_ptr<UpdateOutcome> outcome);

  /// The earlier value lies in row-major order from this byte on. Needs the scheduling lock.
  void add(const StorageRef& target, const StorageRef& earlier, int64_t earlier_offset);

  /// Has it launch its kernels even if the update succeeds, since a later one may fail on a parked
  /// stream, where no kernel can be loaded.
  void load_kernels() { loads_kernels_ = true; }

  std::string describe() const override { return "the end of an update"; }
  void hold() override;
  void run(const Run& run) override;
  void spoil(const FailureRef& failure) override;

 private:
  struct Value {
    BufferRef target;
    /// The earlier value, where this task's device can read it; or null.
    BufferRef source;
    int64_t source_offset;
    /// Holding a storage would keep its copies, and keep a later update from writing in place.
    std::weak_ptr<Storage> target_storage;
    std::shared_ptr<StandIn> target_stand_in;
    /// The earlier value's home, and what may replace that.
    BufferRef home;
    std::shared_ptr<StandIn> home_stand_in;
  };

  void copy_back(const FailureRef& failure, const Run& run);
  void copy_onto_themselves(const Run& run);
  void copy(Buffer& source, int64_t offset, Buffer& target, Executable& copier, const Run& run);
  static void share_earlier_buffer(const Value& value, const FailureRef& failure);

  const IndexStatusRef indices_;
  const std::shared_ptr<UpdateOutcome> outcome_;
  std::vector<Value> values_;
  bool loads_kernels_ = false;
};

}  // namespace mlx_like

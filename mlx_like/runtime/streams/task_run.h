#pragma once

#include <exception>
#include <memory>

#include "mlx_like/runtime/streams/observing.h"
#include "mlx_like/runtime/streams/worker.h"

namespace mlx_like {

/// The passage of a worker's first task: its waits, its run, and its fence. Whatever throws on the
/// way spoils the task's outputs, and the fence still passes.
class TaskRun {
 public:
  TaskRun(Worker& worker, Task& task) : worker_(worker), task_(task), fence_(task.fence()) {}

  /// Returns the exception that interrupted a user's thread while it held the task, if any did.
  std::exception_ptr take();

 private:
  template <class Step>
  bool attempt(const Step& step);

  void claim();
  bool defer_point();
  void enter_queue();
  void hold();
  void await_inputs();
  void check_capturable(const Fence& input) const;
  void launch();
  void seal(bool ran);
  void retire_task();
  void pass_fence();

  Worker& worker_;
  Task& task_;
  const FenceRef fence_;
  bool claimed_ = false;
  std::exception_ptr interruption_;
  bool entered_ = false;
  bool capturing_ = false;
  const TaskObserver observer_;
  const std::unique_ptr<MemoryAccess> memory_ = MemoryAccess::make(task_);
  Sync sync_;
  std::shared_ptr<SharedCounter> parked_on_;
  bool on_device_ = false;
  std::shared_ptr<Marker> marker_;
  std::shared_ptr<const void> pager_markers_;
};

}  // namespace mlx_like

#include "mlx_like/runtime/streams/task.h"

#include "mlx_like/base/error.h"
#include "mlx_like/runtime/host/profiler.h"
#include "mlx_like/runtime/streams/worker.h"

namespace mlx_like {

Task::Task(Worker& worker) : fence_(std::make_shared<Fence>(worker.shared_from_this())) {}

void Task::wait_for(const FenceRef& fence) {
  if (!fence || (&fence->worker() == &worker() && worker().in_order())) return;
  // A trace draws an edge also if there is nothing left to wait for.
  if (fence->done() && !fence->is_being_captured() && !observers::is_tracing()) return;
  if (waits_.empty() || waits_.back() != fence) waits_.push_back(fence);
}

void FunctionTask::run(const Run& run) {
  if (run.capturing) refuse_capture("A queued function or wait");
  // It has no buffers, and may wait for a task that needs a pager.
  run.memory.end();
  work_(run.queue);
  run.signal();
}

void refuse_capture(std::string_view what) {
  fail<std::runtime_error>("capture", what,
                           " cannot be captured into a CUDA graph. Finish that before the capture "
                           "begins, for example with eval.");
}

}  // namespace mlx_like

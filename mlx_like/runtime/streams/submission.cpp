#include "mlx_like/runtime/streams/submission.h"

#include "mlx_like/base/error.h"
#include "mlx_like/runtime/backlog.h"

namespace mlx_like {

void check_usable(const Worker& worker) {
  if (worker.is_foreign && worker.open_scopes == 0) {
    fail("stream", worker.name(),
         " belongs to another framework, and its scope has ended. Use it inside that scope.");
  }
  if (worker.only_thread && worker.only_thread != std::this_thread::get_id()) {
    fail("stream", worker.name(), " is another thread's per-thread default stream.");
  }
}

FenceRef submit(std::unique_ptr<Task> task) {
  Worker& worker = task->worker();
  FenceRef fence;
  {
    const auto lock = locked(Lock::scheduling);
    check_usable(worker);
    fence = worker.push(std::move(task));
  }
  if (!worker.is_shared()) return fence;
  Backlog backlog;
  backlog.add(fence);
  backlog.wait();
  if (const FailureRef& failure = fence->failure()) failure->raise();
  return fence;
}

FenceRef fence_after_all(const Stream& stream) {
  Worker& worker = Worker::of(stream);
  {
    const auto lock = locked(Lock::scheduling);
    const bool is_closed = worker.is_foreign && worker.open_scopes == 0;
    if (!worker.is_shared() || is_closed) return worker.last_fence();
  }
  return submit(std::make_unique<PointTask>(worker));
}

}  // namespace mlx_like

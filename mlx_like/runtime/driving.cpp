// A foreign stream's tasks run on the threads that queue them, one at a time.
#include "mlx_like/runtime/turn.h"
#include "mlx_like/runtime/waits_for.h"
#include "mlx_like/runtime/worker.h"

namespace mlx_like {

void Worker::drive(const Fence& last) {
  if (last.submitted()) return;
  const NestedWait nested(last);
  std::exception_ptr interruption;
  while (!last.submitted() && !interruption) {
    if (driven_.exchange(true)) {
      poll_until([&] { return last.submitted() || !driven_; });
      continue;
    }
    if (Task* task = last.submitted() ? nullptr : next_task())
      interruption = Turn(*this, *task).take();
    driven_ = false;
  }
  drive_cancelled();
  if (interruption) std::rethrow_exception(interruption);
}

void Worker::cancel_queued() {
  visit_tasks(0, [](const Task& task) {
    task.fence()->cancel();
    return true;
  });
}

// If another thread is driving, it gets here when it has finished.
void Worker::drive_cancelled() {
  const auto first_is_due = [&] {
    bool due = false;
    visit_tasks(0, [&](const Task& task) {
      due = task.fence()->is_cancelled();
      return false;
    });
    return due;
  };
  while (first_is_due() && !driven_.exchange(true)) {
    if (first_is_due()) Turn(*this, *next_task()).take();
    driven_ = false;
  }
}

}  // namespace mlx_like

#include "mlx_like/runtime/process/fork_handler.h"

#include <pthread.h>

#include "mlx_like/base/error.h"
#include "mlx_like/runtime/host/fork.h"
#include "mlx_like/runtime/host/lifecycle.h"
#include "mlx_like/runtime/host/lock_waiters.h"
#include "mlx_like/runtime/streams/worker.h"

namespace mlx_like {
namespace {

template <class Error>
FailureRef failure(const char* text) {
  return std::make_shared<Failure>(std::make_exception_ptr(Error(concat("[fork] ", text))));
}

template <class Visit>
void for_each_lock(Lock first, Lock last, const Visit& visit) {
  for (int lock = static_cast<int>(first); lock <= static_cast<int>(last); ++lock) {
    visit(mutex_for(static_cast<Lock>(lock)));
  }
}

}  // namespace

void ForkHandler::install() { pthread_atfork(before, unlock_all, in_child); }

void ForkHandler::before() {
  const auto lock = [](Mutex& mutex) { mutex.lock(); };
  for_each_lock(Lock::scheduling, Lock::streams, lock);
  for (const auto& worker : open_workers()) {
    worker->mutex_.lock();
    worker->in_flight_.before_fork();
  }
  for_each_lock(Lock::unread_failures, Lock::pools, lock);
}

void ForkHandler::unlock_all() {
  for (const auto& worker : open_workers()) worker->mutex_.unlock();
  for_each_lock(Lock::scheduling, Lock::pools, [](Mutex& mutex) { mutex.unlock(); });
}

void ForkHandler::in_child() {
  unlock_all();
  BackendCall::forget_all();
  forget_spinners();
  scheduling_waiters = 0;
  if (Fork::is_driver_open() && !Fork::lost_the_gpu()) {
    Fork::lose_the_gpu(failure<DeviceError>(
        "A forked process cannot use the GPU, or read values that were there, once its parent has "
        "started CUDA. Use the CPU, or start the process with spawn or forkserver."));
  }
  const FailureRef pending = failure<std::runtime_error>(
      "This array was still being computed when the process was forked. Evaluate it first.");

  for (const auto& worker : open_workers()) {
    if (worker->on_gpu() && Fork::lost_the_gpu())
      worker->in_flight_.lose_to_fork(Fork::gpu_failure());
    for (Worker::Slot& slot : worker->slots_) {
      // Its thread may have been in the middle of it, so it is not destroyed.
      if (Task* task = slot.task.release()) task->spoil(pending);
      slot.fence->forget_actions();
      if (!slot.fence->submitted()) slot.fence->finish();
    }
    worker->slots_.clear();
    worker->progress_.raise(worker->last_ticket_);
    worker->has_thread_ = false;
    worker->driven_ = false;
    worker->nested_wait_ = nullptr;
    worker->published_counter_ = nullptr;
  }
}

}  // namespace mlx_like

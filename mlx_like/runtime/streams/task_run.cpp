#include "mlx_like/runtime/streams/task_run.h"

#include <cxxabi.h>

#include <algorithm>
#include <thread>

#include "mlx_like/base/error.h"
#include "mlx_like/runtime/host/cores.h"
#include "mlx_like/runtime/host/fork.h"
#include "mlx_like/runtime/host/lifecycle.h"
#include "mlx_like/runtime/host/stopwatch.h"
#include "mlx_like/runtime/streams/deferred_launches.h"
#include "mlx_like/runtime/streams/parking.h"
#include "mlx_like/runtime/streams/waits_for.h"

namespace mlx_like {
namespace {

/// A thread stays at most this many tasks ahead of its GPU, which bounds the live markers.
constexpr size_t kMaxInFlight = 64;

[[noreturn]] void throw_cancelled() {
  fail<std::runtime_error>("eval", "The evaluation was interrupted before this work was launched.");
}

}  // namespace

template <class Step>
bool TaskRun::attempt(const Step& step) {
  try {
    step();
    return true;
  } catch (const abi::__forced_unwind&) {
    throw;  // An interpreter that is exiting ends the thread of a host call in this way.
  } catch (...) {
    claim();
    const FailureRef failure = worker_.current_failure();
    // A user's exception may hold the task's inputs, which hold its fence.
    if (!task_.runs_user_code()) fence_->set_failure(failure);
    task_.spoil(failure);
    return false;
  }
}

std::exception_ptr TaskRun::take() {
  if (defer_point()) return nullptr;
  if (!task_.is_warm() || task_.waits().empty()) DeferredLaunches::flush();
  const bool may_run = attempt([&] { enter_queue(); }) && attempt([&] { hold(); });
  claim();
  if (task_.runs_user_code()) {
    const UserCode scope(worker_);
    if (may_run) attempt([&] { launch(); });
    retire_task();
  } else {
    const BackendCall call;
    Stopwatch stopwatch;
    const bool ran = may_run && attempt([&] { launch(); });
    pager_markers_ = memory_->take_markers();
    seal(ran);
    // A parked GPU needs only the results, and need not wait for the tidying up.
    if (SharedCounter* counter = worker_.published_counter_) counter->raise(fence_->ticket());
    retire_task();
    if (worker_.on_gpu() && worker_.in_order()) stopwatch.lap(Counter::launch_ns);
  }
  pass_fence();
  memory_->end();
  if (sync_.may_linger) DeferredLaunches::add(worker_, fence_->ticket());
  return interruption_;
}

void TaskRun::claim() {
  while (!claimed_ && !task_.try_claim()) std::this_thread::yield();
  claimed_ = true;
}

/// A point costs a signal and a marker, which the next task has anyway, if it is sure to follow.
bool TaskRun::defer_point() {
  if (!worker_.is_foreign || !task_.is_point() || !task_.waits().empty()) return false;
  bool follows = false;
  worker_.visit_tasks(fence_->ticket() + 1, [&](const Task& next) {
    follows = (next.is_point() || next.is_warm()) && next.waits().empty();
    return false;
  });
  if (!follows) return false;
  worker_.deferred_points_.push_back(fence_);
  retire_task();
  return true;
}

void TaskRun::enter_queue() {
  if (worker_.on_gpu()) Fork::check_gpu_usable();
  if (worker_.queue_ && !worker_.is_shared()) return;
  const BackendCall call;
  if (!worker_.queue_) {
    worker_.queue_ = worker_.backend().make_queue(worker_.device.index, worker_.options_);
    if (worker_.on_gpu() && !worker_.is_foreign) note_gpu_stream_started();
    const std::lock_guard lock(worker_.mutex_);  // A fork reads the counter.
    worker_.in_flight_.set_queue(*worker_.queue_);
  }
  if (!worker_.is_shared()) return;
  capturing_ = worker_.queue_->enter();
  entered_ = true;
  worker_.set_capturing(capturing_);
}

void TaskRun::hold() {
  if (fence_->is_cancelled() && !(task_.is_point() && task_.waits().empty())) throw_cancelled();
  for (const FenceRef& input : task_.waits()) check_capturable(*input);
  try {
    await_inputs();
  } catch (const DeviceError&) {
    throw;
  } catch (...) {
    if (is_runtime_thread()) throw;
    // What a user's interrupt check throws is for that user's thread alone.
    interruption_ = std::current_exception();
    throw_cancelled();
  }
  // An input that was still on the host may have gone into a graph since.
  for (const FenceRef& input : task_.waits()) input->check_not_being_captured();
}

void TaskRun::await_inputs() {
  task_.hold();
  if (!worker_.on_gpu() || capturing_) {
    for (const FenceRef& input : task_.waits()) input->wait();
    return;
  }
  if (!entered_) {
    if (const FenceRef oldest = worker_.in_flight_.oldest_beyond(kMaxInFlight - 1)) oldest->wait();
  }
  // A task can park on one fence, and only once it has nothing else to wait for.
  Fence* last_on_cpu = nullptr;
  for (const FenceRef& input : task_.waits()) {
    Fence* now = input.get();
    if (!now->worker().on_gpu() && !now->submitted()) std::swap(now, last_on_cpu);
    if (now == nullptr) continue;
    now->wait_submitted();
    if (!now->has_marker()) now->wait();
  }
  if (last_on_cpu == nullptr) return;
  if (!entered_) parked_on_ = Parking::try_park(task_, *last_on_cpu);
  if (!parked_on_) return last_on_cpu->wait_submitted();
  sync_.wait = parked_on_.get();
  sync_.wait_value = last_on_cpu->ticket();
  sync_.may_linger = !task_.needs_marker();
}

void TaskRun::check_capturable(const Fence& input) const {
  input.check_not_being_captured();
  if (!capturing_ || input.done()) return;
  // A transfer of a finished value ends by itself, so it is waited for.
  const FenceRef origin = input.origin();
  if (input.worker().in_order() || (origin && !origin->done())) {
    refuse_capture(
        concat("An input that ", (origin ? *origin : input).worker().name(), " has not finished"));
  }
}

void TaskRun::launch() {
  Queue& queue = *worker_.queue_;
  if (worker_.on_gpu()) memory_->begin(queue, capturing_);
  if (worker_.on_gpu() && !capturing_) {
    bool is_certain = task_.is_warm();
    for (const FenceRef& input : task_.waits()) {
      if (!input->worker().on_gpu() || input->done()) continue;
      input->precede(queue);
      is_certain = false;
    }
    if (!is_certain) worker_.uncertain_through_ = fence_->ticket();
    sync_.signal = fence_->ticket();
  }
  observer_.run(task_, {queue, sync_, capturing_, *memory_});
}

void TaskRun::seal(bool ran) {
  const bool has_queue = worker_.on_gpu() && worker_.queue_ && !Fork::lost_the_gpu() &&
                         (entered_ || !worker_.is_foreign);
  if (!has_queue) return;
  Queue& queue = *worker_.queue_;
  if (!capturing_) {
    attempt([&] {
      try {
        // A task that threw may have launched kernels, so its fence also waits for the device.
        if (!ran) queue.signal(fence_->ticket());
        // Recording an event is a fifth of a hop, and the host needs only the counter.
        if (task_.needs_marker() || !ran || entered_ || !worker_.has_marked_)
          marker_ = queue.mark();
        on_device_ = worker_.has_marked_ = true;
        // Its pager was not told of those kernels.
        if (!ran && pager_markers_) marker_->wait();
      } catch (const DeviceError&) {
        if (!entered_) worker_.in_flight_.die(std::make_shared<Failure>(std::current_exception()));
        throw;
      }
    });
  }
  if (entered_) attempt([&] { queue.leave(); });
}

/// Whoever sees the fence pass also sees the task's memory back in the pools.
void TaskRun::retire_task() {
  std::unique_ptr<Task> task;
  const std::lock_guard lock(worker_.mutex_);
  task = std::move(worker_.slots_.front().task);
}

void TaskRun::pass_fence() {
  const uint64_t ticket = fence_->ticket();
  if (on_device_) {
    worker_.in_flight_.add(fence_, marker_, {std::move(parked_on_), std::move(pager_markers_)});
  }
  const auto pass = [&](Fence& fence) {
    if (capturing_) fence.set_captured();
    fence.submit(on_device_ ? ticket : 0, marker_);
  };
  for (const FenceRef& point : worker_.deferred_points_) pass(*point);
  worker_.deferred_points_.clear();
  pass(*fence_);
  worker_.progress_.raise(ticket);
  if (SharedCounter* counter = worker_.published_counter_) counter->raise(ticket);
}

}  // namespace mlx_like

#include "mlx_like/runtime/worker.h"

#include <pthread.h>

#include <csignal>
#include <thread>

#include "mlx_like/base/error.h"
#include "mlx_like/runtime/devices.h"
#include "mlx_like/runtime/lifecycle.h"
#include "mlx_like/runtime/stopwatch.h"

namespace mlx_like {
namespace {

struct Registry {
  std::mutex mutex;
  std::vector<Worker*> streams;
};

Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

/// Leaves signals such as SIGINT to the user's threads, and names this one for debuggers.
void adopt_thread(Stream stream) {
  sigset_t signals;
  sigfillset(&signals);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGPROF}) sigdelset(&signals, fault);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  ignore_interrupts();
  const std::string name = concat(stream.device.type == Device::gpu ? "mx gpu " : "mx cpu ",
                                  stream.index < 0 ? "aux" : std::to_string(stream.index));
  pthread_setname_np(pthread_self(), name.c_str());
}

}  // namespace

std::mutex& scheduling_mutex() {
  static std::mutex mutex;
  return mutex;
}

void Task::wait_for(const FenceRef& fence) {
  if (!fence || (&fence->worker() == &worker() && worker().in_order()) || fence->done()) return;
  if (waits_.empty() || waits_.back() != fence) waits_.push_back(fence);
}

Worker::Worker(Stream stream, Kind kind)
    : stream_(stream), kind_(kind), backend_(backend_of(stream.device)) {}

Worker& Worker::create(Device device, Kind kind) {
  if (kind == Kind::internal) return *new Worker({-1, device}, kind);
  backend_of(device);  // Opening the plugin is slow, so it happens outside the lock.
  Registry& all = registry();
  const std::lock_guard lock(all.mutex);
  all.streams.push_back(new Worker({static_cast<int>(all.streams.size()), device}, kind));
  return *all.streams.back();
}

Worker& Worker::of(Stream stream) {
  Registry& all = registry();
  const std::lock_guard lock(all.mutex);
  const auto index = static_cast<size_t>(stream.index);
  if (index >= all.streams.size() || all.streams[index]->stream() != stream) {
    fail("stream", stream, " does not exist. Make one with new_stream.");
  }
  return *all.streams[index];
}

void Worker::push(std::unique_ptr<Task> task) {
  {
    const std::lock_guard lock(mutex_);
    if (!started_) {
      std::thread([this] { drain(); }).detach();
      started_ = true;
    }
    last_fence_ = task->fence();
    tasks_.push_back(std::move(task));
    has_tasks_.store(true, std::memory_order_release);
  }
  wake_.notify_one();
}

FenceRef Worker::last_fence() const {
  const std::lock_guard lock(mutex_);
  return last_fence_;
}

FailureRef Worker::current_failure() {
  auto failure = std::make_shared<Failure>(std::current_exception());
  unread_failures_.add(failure);
  return failure;
}

void Worker::drain() {
  adopt_thread(stream_);
  std::vector<std::unique_ptr<Task>> batch;
  while (true) {
    take(batch);
    for (std::unique_ptr<Task>& task : batch) execute(std::move(task));
    batch.clear();
  }
}

void Worker::take(std::vector<std::unique_ptr<Task>>& batch) {
  spin_until([this] { return has_tasks_.load(std::memory_order_acquire); }, kSpinTime);
  std::unique_lock lock(mutex_);
  wake_.wait(lock, [this] { return !tasks_.empty(); });
  batch.swap(tasks_);
  has_tasks_.store(false, std::memory_order_relaxed);
}

void Worker::await_turn(const Task& task) {
  if (!queue_) {
    const BackendCall call;
    queue_ = backend_.make_queue(device().index);
  }
  const std::shared_ptr<Marker>& oldest = markers_[ticket_ % kMaxInFlight];
  if (oldest) {
    const auto passed = [this] { return queue_->reached() + kMaxInFlight >= ticket_; };
    if (!spin_until(passed, kSpinTime)) oldest->wait();
  }
  for (const FenceRef& fence : task.waits()) {
    if (on_gpu()) {
      fence->precede(*queue_);
    } else {
      fence->hold();
    }
  }
}

void Worker::execute(std::unique_ptr<Task> task) {
  const FenceRef fence = task->fence();
  const uint64_t ticket = ++ticket_;
  const auto attempt = [&](const auto& action) {
    try {
      action();
      return true;
    } catch (...) {
      task->spoil(current_failure());
      return false;
    }
  };

  const bool may_run = attempt([&] { await_turn(*task); });
  const BackendCall call;
  Stopwatch stopwatch;
  const bool ran = may_run && attempt([&] { task->run(*queue_, ticket); });
  std::shared_ptr<Marker> marker;
  if (on_gpu() && queue_) {
    // A task that threw may have launched kernels, so its fence also waits for the device.
    attempt([&] {
      if (!ran) queue_->signal(ticket);
      marker = queue_->mark();
    });
    markers_[ticket % kMaxInFlight] = marker;
  }
  // Whoever sees the fence pass also sees the task's memory back in the pools.
  task.reset();
  if (on_gpu() && in_order()) stopwatch.lap(Counter::launch_ns);
  if (marker) {
    fence->submit(queue_.get(), ticket, marker);
  } else {
    fence->finish();
  }
}

}  // namespace mlx_like

#include "mlx_like/runtime/streams/worker.h"

#include <system_error>

#include "mlx_like/base/error.h"
#include "mlx_like/runtime/devices.h"
#include "mlx_like/runtime/host/fork.h"
#include "mlx_like/runtime/host/lifecycle.h"
#include "mlx_like/runtime/host/threads.h"
#include "mlx_like/runtime/streams/deferred_launches.h"
#include "mlx_like/runtime/streams/task_run.h"
#include "mlx_like/runtime/streams/waits_for.h"

namespace mlx_like {
namespace {

void prefetch(const void* object) {
  for (size_t at = 0; at < 256; at += 64)
    __builtin_prefetch(static_cast<const char*>(object) + at, 1);
}

}  // namespace

std::vector<std::shared_ptr<Worker>>& open_workers() {
  static auto* const workers = new std::vector<std::shared_ptr<Worker>>;
  return *workers;
}

Worker::Worker(Device device, int index, QueueOptions options) : options_(std::move(options)) {
  this->device = device;
  this->index = index;
  known_handle_ = options_.foreign_handle;
  is_foreign = known_handle_.has_value();
}

Worker& Worker::enlist(Device device, bool is_internal, QueueOptions options) {
  static int next_index = 0;
  const auto lock = locked(Lock::streams);
  return *open_workers().emplace_back(
      std::make_shared<Worker>(device, is_internal ? -1 : next_index++, std::move(options)));
}

Stream Worker::create(Device device, QueueOptions options) {
  if (!options.foreign_handle) backend_of(device);
  return Stream(enlist(device, /*is_internal=*/false, std::move(options)));
}

Worker& Worker::create_internal(Device device) { return enlist(device, /*is_internal=*/true, {}); }

Worker& Worker::of(const Stream& stream) {
  if (stream.state() == nullptr) fail("stream", "The stream does not exist. Use new_stream.");
  return static_cast<Worker&>(*stream.state());
}

std::vector<std::shared_ptr<Worker>> Worker::all() {
  const auto lock = locked(Lock::streams);
  return open_workers();
}

std::string Worker::name() const {
  if (in_order()) return concat("Stream(", device, ", ", index, ")");
  return on_gpu() ? concat("a copy stream of ", device) : "a helper thread";
}

Stream Worker::handle() {
  uint32_t count = handles.load();
  while (count > 0 && !handles.compare_exchange_weak(count, count + 1)) {
  }
  if (count == 0) return {};
  Stream stream(*this);
  --handles;
  return stream;
}

Backend& Worker::backend() const { return backend_of(device); }

std::optional<uintptr_t> Worker::known_handle() const {
  const std::lock_guard lock(mutex_);
  return known_handle_;
}

void Worker::set_known_handle(uintptr_t handle) {
  const std::lock_guard lock(mutex_);
  known_handle_ = handle;
}

FenceRef Worker::push(std::unique_ptr<Task> task) {
  FenceRef fence = task->fence();
  FenceRef older;
  const std::lock_guard lock(mutex_);
  if (!is_foreign) wake();
  fence->set_ticket(++last_ticket_);
  if (in_order()) older = std::exchange(last_fence_, fence);
  slots_.push_back({fence, std::move(task)});
  return fence;
}

void Worker::start() {
  if (has_thread_) return;
  start_thread(concat(on_gpu() ? "mx gpu " : "mx cpu ", in_order() ? concat(index) : "aux"),
               [worker = shared_from_this()] { worker->drain(); });
  has_thread_ = true;
}

void Worker::wake() {
  try {
    start();
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): a waiter tries again.
  }
  wake_ups_.raise(wake_ups_.value() + 1);
}

void Worker::ensure_thread() {
  const std::lock_guard lock(mutex_);
  if (is_foreign || slots_.empty()) return;
  try {
    start();
  } catch (const std::system_error& error) {
    fail<std::runtime_error>("stream", "No thread can be started for ", name(), ": ", error.what(),
                             ".");
  }
}

FenceRef Worker::last_fence() const {
  const std::lock_guard lock(mutex_);
  return last_fence_;
}

void Worker::visit_tasks(uint64_t first_ticket,
                         const std::function<bool(const Task&)>& visit) const {
  const std::lock_guard lock(mutex_);
  const uint64_t front = last_ticket_ + 1 - slots_.size();
  for (size_t i = std::max(first_ticket, front) - front; i < slots_.size(); ++i) {
    if (slots_[i].task && !visit(*slots_[i].task)) return;
  }
}

FailureRef Worker::current_failure() {
  auto failure = std::make_shared<Failure>(std::current_exception());
  if (in_order()) unread_failures_.add(failure);
  return failure;
}

void Worker::adopt(const std::shared_ptr<Prepared>& prepared) {
  if (executables_.size() == executables_.capacity()) {
    std::erase_if(executables_, [](const auto& executable) { return executable.expired(); });
  }
  executables_.push_back(prepared);
}

Task* Worker::next_task() {
  const std::lock_guard lock(mutex_);
  if (!slots_.empty() && !slots_.front().task) slots_.pop_front();
  // Another thread made the task after this one, so it is in that thread's cache.
  if (slots_.size() > 1) {
    prefetch(slots_[1].task.get());
    prefetch(slots_[1].fence.get());
  }
  return slots_.empty() ? nullptr : slots_.front().task.get();
}

void Worker::drain() {
  while (true) {
    const uint64_t wake_ups = wake_ups_.value();
    if (Task* task = next_task()) {
      TaskRun(*this, *task).take();
      continue;
    }
    DeferredLaunches::flush();
    std::unique_lock lock(mutex_);
    if (closing_ && slots_.empty()) break;
    lock.unlock();
    const auto deadline = in_order() ? Clock::time_point::max() : Clock::now() + kIdleThreadLife;
    if (wake_ups_.sleep_until(wake_ups + 1, deadline)) continue;
    lock.lock();
    if (!slots_.empty()) continue;
    has_thread_ = false;
    return;
  }
  release_everything();
}

// A foreign stream's tasks run on the threads that queue them, one at a time.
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
      interruption = TaskRun(*this, *task).take();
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
    if (first_is_due()) TaskRun(*this, *next_task()).take();
    driven_ = false;
  }
}

void Worker::close() {
  const std::lock_guard lock(mutex_);
  closing_ = true;
  if (!is_shutting_down()) wake();
}

void Worker::release_everything() {
  try {
    while (const FenceRef oldest = in_flight_.oldest_beyond(0)) oldest->wait();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): its readers are told.
  }
  const BackendCall call;
  for (const auto& executable : std::exchange(executables_, {})) {
    const std::shared_ptr<Prepared> prepared = executable.lock();
    if (!prepared) continue;
    prepared->executable.reset();
    prepared->step_executables.clear();
  }
  in_flight_.clear();
  if (queue_ && !(on_gpu() && Fork::lost_the_gpu())) queue_->close();
  options_ = {};
  next_point.reset();
  unread_failures_.clear();
  {
    const std::lock_guard lock(mutex_);
    last_fence_.reset();
  }
  const auto lock = locked(Lock::streams);
  std::erase(open_workers(), shared_from_this());
}

}  // namespace mlx_like

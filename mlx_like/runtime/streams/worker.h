#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <thread>
#include <vector>

#include "mlx_like/runtime/host/locks.h"
#include "mlx_like/runtime/stream.h"
#include "mlx_like/runtime/streams/in_flight_tasks.h"
#include "mlx_like/runtime/streams/task.h"
#include "mlx_like/runtime/streams/unread_failures.h"

namespace mlx_like {

/// A backend's executables for one worker, which drops them when it closes.
struct Prepared {
  std::unique_ptr<Executable> executable;
  /// One for each step, once the steps have had to run one by one.
  std::vector<std::unique_ptr<Executable>> step_executables;
  std::atomic<bool> has_run = false;
};

/// What stands behind a stream: tasks on the host, and the thread that feeds them to a backend's
/// queue. A task whose input is not ready is *held* by that thread, which blocks nobody else.
///
/// A foreign stream has no thread: whoever queues work on it also drives it.
class Worker : public StreamState, public std::enable_shared_from_this<Worker> {
 public:
  /// Unless the queue is foreign, it throws if there is no such device.
  static Stream create(Device device, QueueOptions options);
  /// For the runtime's own use. It lasts for ever, though its thread ends when it is idle, and its
  /// tasks need not arrive in the order in which they were made.
  static Worker& create_internal(Device device);
  /// Throws if the handle is of no stream.
  static Worker& of(const Stream& stream);
  /// Those that have not closed.
  static std::vector<std::shared_ptr<Worker>> all();

  bool on_gpu() const { return device.type == Device::gpu; }
  bool in_order() const { return index >= 0; }
  /// As `to_string` names its stream.
  std::string name() const;
  /// A new handle, or no stream if the last one has gone.
  Stream handle();
  Backend& backend() const;
  InFlightTasks& in_flight() { return in_flight_; }
  UnreadFailures& unread_failures() { return unread_failures_; }

  /// Another framework also submits to its queue.
  bool is_shared() const { return is_foreign || exported_.load(std::memory_order_acquire); }
  void set_exported() { exported_.store(true, std::memory_order_release); }
  /// The queue's handle, if it is foreign or has been exported.
  std::optional<uintptr_t> known_handle() const;
  void set_known_handle(uintptr_t handle);
  /// Whether that framework was capturing when the queue was last used.
  bool is_capturing() const { return capturing_.load(std::memory_order_acquire); }
  void set_capturing(bool capturing) { capturing_.store(capturing, std::memory_order_release); }
  // For a foreign stream. They need the scheduling lock.
  /// How many scopes keep its handle valid.
  int open_scopes = 0;
  /// Set if the handle means something else on other threads.
  std::optional<std::thread::id> only_thread;
  /// A point to push when the handle is given to us again, and the bytes that wait for it.
  std::unique_ptr<Task> next_point;
  size_t bytes_behind_point = 0;

  /// The ticket of a task that back-pressure has given up waiting for.
  std::atomic<uint64_t> stalled_before = 0;

  /// Gives the task its ticket, and returns its fence.
  FenceRef push(std::unique_ptr<Task> task);
  /// The fence of the newest task, or null.
  FenceRef last_fence() const;
  /// The ticket of the newest task that has been submitted.
  const HostCounter& progress() const { return progress_; }

  /// Starts its thread if an earlier attempt failed, and throws if this one does too.
  void ensure_thread();

  /// Runs a foreign stream's tasks on the calling thread, up to this one. If it is interrupted, the
  /// task that it was holding fails.
  void drive(const Fence& last);
  void cancel_queued();
  /// Gets cancelled tasks out of the way, which needs no wait.
  void drive_cancelled();

  /// Calls `visit` with each task that is still on the host, from this ticket on, until it returns
  /// false. The worker's lock is held meanwhile.
  void visit_tasks(uint64_t first_ticket, const std::function<bool(const Task&)>& visit) const;

  /// The exception in flight as a failure of this stream.
  FailureRef current_failure();
  /// Called where the queue is, for an executable that must not outlive it.
  void adopt(const std::shared_ptr<Prepared>& prepared);

  /// Makes it finish its work, and then give everything back.
  void close();

  Worker(Device device, int index, QueueOptions options);

 private:
  friend class ForkHandler;
  friend class DeferredLaunches;
  friend class NestedWait;
  friend class Parking;
  friend class TaskRun;

  struct Slot {
    FenceRef fence;
    /// Null from just before the fence is submitted.
    std::unique_ptr<Task> task;
  };

  static Worker& enlist(Device device, bool is_internal, QueueOptions options);
  void start();
  void wake();
  Task* next_task();
  void drain();
  void release_everything();

  mutable Mutex mutex_;
  /// Tickets are consecutive. The first slot may be that of a task which has just been submitted.
  std::deque<Slot> slots_;
  uint64_t last_ticket_ = 0;
  FenceRef last_fence_;
  HostCounter wake_ups_;
  bool has_thread_ = false;
  bool closing_ = false;
  std::optional<uintptr_t> known_handle_;

  InFlightTasks in_flight_{*this, mutex_};
  UnreadFailures unread_failures_;
  HostCounter progress_;
  std::atomic<bool> exported_ = false;
  std::atomic<bool> capturing_ = false;
  std::atomic<bool> driven_ = false;
  /// What the user's code in the running task is waiting for. It needs Lock::waits.
  const Fence* nested_wait_ = nullptr;

  /// A CPU worker's tasks up to this ticket are certain for that GPU worker. They need its lock.
  uint64_t certain_through_ = 0;
  const Worker* certain_for_ = nullptr;
  /// Follows `progress`, for one GPU to park on. The first two are set once, under the lock.
  std::shared_ptr<SharedCounter> counter_;
  int counter_gpu_ = 0;
  std::atomic<SharedCounter*> published_counter_ = nullptr;

  // These belong to whoever runs the tasks.
  QueueOptions options_;
  std::unique_ptr<Queue> queue_;
  std::vector<std::weak_ptr<Prepared>> executables_;
  bool has_marked_ = false;
  /// Up to this ticket, the GPU may be running work that can take for ever.
  uint64_t uncertain_through_ = 0;
  /// Points that will be submitted with the next task.
  Fences deferred_points_;
};

/// The list behind `Worker::all`. It needs Lock::streams.
std::vector<std::shared_ptr<Worker>>& open_workers();

}  // namespace mlx_like

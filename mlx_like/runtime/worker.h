#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <vector>

#include "mlx_like/runtime/fence.h"
#include "mlx_like/runtime/stream.h"
#include "mlx_like/runtime/unread_failures.h"

namespace mlx_like {

/// A piece of a stream's work, with the fences that it waits for and the one that it passes.
class Task {
 public:
  explicit Task(Worker& worker) : fence_(std::make_shared<Fence>(worker)) {}
  virtual ~Task() = default;

  const FenceRef& fence() const { return fence_; }
  Worker& worker() const { return fence_->worker(); }
  const Fences& waits() const { return waits_; }

  /// Adds a fence to wait for, unless it is null, done, or earlier on the same stream.
  void wait_for(const FenceRef& fence);

  /// Gives the work to the queue, and has the queue signal this value after it.
  virtual void run(Queue& queue, uint64_t signal) = 0;
  /// Marks what the task would have written, after it or one of its waits has thrown.
  virtual void spoil(const FailureRef& /*failure*/) {}

 private:
  FenceRef fence_;
  Fences waits_;
};

/// What stands behind a stream: tasks on the host, and the thread that feeds them to a backend's
/// queue. A task whose input is not ready is *held* by that thread, which blocks nobody else.
/// Workers are never destroyed.
class Worker {
 public:
  /// A user's stream runs tasks in the order in which they were made. An internal one need not.
  enum class Kind : uint8_t { user, internal };

  /// Throws if there is no such device.
  static Worker& create(Device device, Kind kind);
  /// Throws if `new_stream` did not make this stream.
  static Worker& of(Stream stream);

  Stream stream() const { return stream_; }
  Device device() const { return stream_.device; }
  bool on_gpu() const { return device().type == Device::gpu; }
  bool in_order() const { return kind_ == Kind::user; }
  Backend& backend() const { return backend_; }
  UnreadFailures& unread_failures() { return unread_failures_; }

  void push(std::unique_ptr<Task> task);

  /// The fence of the newest task, or null.
  FenceRef last_fence() const;

  /// The exception in flight as a failure of this stream.
  FailureRef current_failure();

 private:
  /// The thread stays at most this many tasks ahead of its GPU, which bounds the live markers.
  static constexpr size_t kMaxInFlight = 64;

  Worker(Stream stream, Kind kind);

  [[noreturn]] void drain();
  void take(std::vector<std::unique_ptr<Task>>& batch);
  void await_turn(const Task& task);
  void execute(std::unique_ptr<Task> task);

  const Stream stream_;
  const Kind kind_;
  Backend& backend_;
  UnreadFailures unread_failures_;

  mutable std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<std::unique_ptr<Task>> tasks_;
  std::atomic<bool> has_tasks_ = false;
  FenceRef last_fence_;
  bool started_ = false;

  // The thread's own.
  std::unique_ptr<Queue> queue_;
  uint64_t ticket_ = 0;
  std::array<std::shared_ptr<Marker>, kMaxInFlight> markers_;
};

/// Held while tasks are made and pushed, and while buffers' fences and copies change. So every task
/// waits only for tasks made before it, and waits can form no cycle. Its holder never blocks.
std::mutex& scheduling_mutex();

}  // namespace mlx_like

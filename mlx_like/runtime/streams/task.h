#pragma once

#include <atomic>
#include <functional>
#include <span>
#include <string>

#include "mlx_like/runtime/host/failure.h"
#include "mlx_like/runtime/streams/fence.h"
#include "mlx_like/runtime/streams/memory_access.h"

namespace mlx_like {

class Buffer;

/// A piece of a stream's work, with the fences that it waits for and the one that it passes.
class Task {
 public:
  struct Run {
    Queue& queue;
    Sync sync;
    /// Another framework is capturing the queue, so the work goes into its graph.
    bool capturing;
    MemoryAccess& memory;

    void signal() const {
      if (sync.signal != 0) queue.signal(sync.signal);
    }
  };

  explicit Task(Worker& worker);
  virtual ~Task() = default;

  const FenceRef& fence() const { return fence_; }
  Worker& worker() const { return fence_->worker(); }
  const Fences& waits() const { return waits_; }

  /// Adds a fence to wait for, unless it is null, done, or earlier on the same stream.
  void wait_for(const FenceRef& fence);

  /// A phrase such as "3 kernels". Like `awaits_user`, any thread may call it.
  virtual std::string describe() const = 0;
  /// Whether it is a wait for an event that has not been signalled.
  virtual bool awaits_user() const { return false; }
  /// Such code may take for ever, and may itself evaluate arrays.
  virtual bool runs_user_code() const { return false; }
  /// It gives the queue nothing, so it can share the fence of the task after it.
  virtual bool is_point() const { return false; }

  /// Those that its kernels use, in the order of their first uses.
  virtual std::span<const std::shared_ptr<Buffer>> buffers() const { return {}; }

  /// Whether another queue may have to wait for it.
  virtual bool needs_marker() const { return true; }

  /// Waits on the host for whatever it needs besides its fences.
  virtual void hold() {}
  /// Gives the work to the queue, with the signal after it.
  virtual void run(const Run& run) = 0;
  /// Marks what the task would have written, after it or one of its waits has thrown.
  virtual void spoil(const FailureRef& /*failure*/) {}

  // For parking (parking.h).

  /// Whether it is kernels of ours that have run before.
  virtual bool is_warm() const { return false; }
  /// Whether it is also short, and calls no library.
  virtual bool is_brief() const { return false; }
  /// Takes all the memory that it needs, and says whether it will succeed. Its inputs' writers are
  /// submitted or reserved, and the caller has claimed it.
  virtual bool reserve() { return false; }

  /// Its own thread claims it for good before it runs; another may do so for a moment before that.
  bool try_claim() { return !claimed_.exchange(true, std::memory_order_acquire); }
  void release_claim() { claimed_.store(false, std::memory_order_release); }

 private:
  FenceRef fence_;
  Fences waits_;
  std::atomic<bool> claimed_ = false;
};

/// Its fence stands for all the work on the queue so far, another framework's too.
class PointTask : public Task {
 public:
  using Task::Task;

  std::string describe() const override { return "a marker"; }
  bool is_point() const override { return true; }
  void run(const Run& run) override { run.signal(); }
};

class FunctionTask : public Task {
 public:
  FunctionTask(Worker& worker, std::function<void(Queue&)> work)
      : Task(worker), work_(std::move(work)) {}

  std::string describe() const override { return "a queued function"; }
  void run(const Run& run) override;

 private:
  std::function<void(Queue&)> work_;
};

/// Throws the error for something that cannot go into another framework's graph.
[[noreturn]] void refuse_capture(std::string_view what);

}  // namespace mlx_like

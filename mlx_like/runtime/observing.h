// The hooks through which a trace, or a profiler, sees what the streams do.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "mlx_like/runtime/task.h"

namespace mlx_like {

/// A profiler's named ranges, which nest on the calling thread.
struct RangeHooks {
  void (*push)(const char* name);
  void (*pop)();
};

/// A plugin calls it once, and only if a profiler is attached.
void set_range_hooks(RangeHooks hooks);

namespace observers {

inline constexpr uint8_t kTrace = 1;
inline constexpr uint8_t kProfiler = 2;
extern std::atomic<uint8_t> present;

inline bool is_tracing() { return (present.load(std::memory_order_relaxed) & kTrace) != 0; }

}  // namespace observers

/// Watches one task, from when its stream reaches it.
class TaskObserver {
 public:
  TaskObserver() : observers_(observers::present.load(std::memory_order_relaxed)) {
    if (observers_ != 0) reached_ = Clock::now();
  }

  void run(Task& task, const Task::Run& run) const {
    observers_ == 0 ? task.run(run) : run_observed(task, run);
  }

 private:
  void run_observed(Task& task, const Task::Run& run) const;

  const uint8_t observers_;
  Clock::time_point reached_;
};

/// Surrounds the compilation of a kernel, on any thread.
class CompilationObserver {
 public:
  CompilationObserver() = default;
  ~CompilationObserver();
  CompilationObserver(const CompilationObserver&) = delete;
  CompilationObserver& operator=(const CompilationObserver&) = delete;

 private:
  const Clock::time_point start_ = Clock::now();
};

// These two tell a trace of the ends of an edge that goes through a user's event.
void observe_signal(const std::shared_ptr<const void>& event, uint64_t value,
                    const FenceRef& after);
void observe_wait(const std::shared_ptr<const void>& event, uint64_t value, const FenceRef& wait);

}  // namespace mlx_like

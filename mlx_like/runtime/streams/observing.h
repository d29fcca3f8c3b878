// The hooks through which a trace, or a profiler, sees what the streams do.
#pragma once

#include <cstdint>
#include <memory>

#include "mlx_like/runtime/host/profiler.h"
#include "mlx_like/runtime/streams/task.h"

namespace mlx_like {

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

// These two tell a trace of the ends of an edge that goes through a user's event.
void observe_signal(const std::shared_ptr<const void>& event, uint64_t value,
                    const FenceRef& after);
void observe_wait(const std::shared_ptr<const void>& event, uint64_t value, const FenceRef& wait);

}  // namespace mlx_like

// What a trace gathers while it is on. There is at most one in a process.
#pragma once

#include <deque>
#include <string>
#include <vector>

#include "mlx_like/runtime/streams/fence.h"

namespace mlx_like {

struct Recording {
  /// Tasks, edges and compilations. Later ones are only counted.
  static constexpr size_t kMaxEvents = 200'000;

  struct Span {
    Clock::time_point start, end;
  };

  struct Task {
    std::string name;
    FenceRef fence;
    Fences waits;
    bool runs_user_code = false;
    bool parked = false;
    bool captured = false;
    /// When its stream's thread reached it, and when that thread ran or launched it.
    Clock::time_point reached;
    Span on_host;
    /// A GPU's stamps are replaced by their times when the recording stops, if it has passed them.
    std::shared_ptr<Timestamp> start_stamp, end_stamp;
    std::optional<Span> on_gpu;
  };

  struct Compilation {
    int thread;
    Span span;
  };

  struct EventUse {
    std::shared_ptr<const void> event;
    uint64_t value;
    FenceRef fence;
  };

  /// Throws if one is on already.
  static void start();
  /// Waits for the work that was queued meanwhile, but for what only a user can release.
  static void await_work();
  /// It waits for nothing.
  static Recording stop();

  Clock::time_point began = Clock::now();
  std::deque<Task> tasks;
  std::vector<Compilation> compilations;
  std::vector<EventUse> signals, waits;
  size_t events = 0;
  size_t dropped = 0;
};

}  // namespace mlx_like

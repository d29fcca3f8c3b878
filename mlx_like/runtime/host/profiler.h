// The hooks through which a profiler, or a trace, sees what a backend does.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>

#include "mlx_like/runtime/host/wait.h"

namespace mlx_like {

/// A profiler's named ranges, which nest on the calling thread.
struct RangeHooks {
  /// Open and close one.
  void (*push)(const char* name);
  void (*pop)();
};

/// A plugin calls it once, and only if a profiler is attached.
void set_range_hooks(RangeHooks hooks);

/// One such range. The hooks must be set.
class ProfilerRange {
 public:
  /// It lasts as long as the object.
  explicit ProfilerRange(const std::string& name);
  ~ProfilerRange();
  ProfilerRange(const ProfilerRange&) = delete;
  ProfilerRange& operator=(const ProfilerRange&) = delete;
};

/// Surrounds the compilation of a kernel, on any thread.
class CompilationObserver {
 public:
  /// A trace shows the object's life.
  CompilationObserver() = default;
  ~CompilationObserver();
  CompilationObserver(const CompilationObserver&) = delete;
  CompilationObserver& operator=(const CompilationObserver&) = delete;

 private:
  const Clock::time_point start_ = Clock::now();
};

namespace observers {

/// Who is watching, as bits.
inline constexpr uint8_t kTrace = 1;
inline constexpr uint8_t kProfiler = 2;
extern std::atomic<uint8_t> present;

/// Whether a trace is on.
inline bool is_tracing() { return (present.load(std::memory_order_relaxed) & kTrace) != 0; }

/// What a trace wants called as each compilation ends.
extern std::atomic<void (*)(Clock::time_point start)> after_compilation;

}  // namespace observers
}  // namespace mlx_like

#include "mlx_like/runtime/host/profiler.h"

namespace mlx_like {
namespace {

RangeHooks range_hooks;

}  // namespace

std::atomic<uint8_t> observers::present = 0;
std::atomic<void (*)(Clock::time_point)> observers::after_compilation = nullptr;

void set_range_hooks(RangeHooks hooks) {
  range_hooks = hooks;
  observers::present |= observers::kProfiler;
}

ProfilerRange::ProfilerRange(const std::string& name) { range_hooks.push(name.c_str()); }
ProfilerRange::~ProfilerRange() { range_hooks.pop(); }

CompilationObserver::~CompilationObserver() {
  if (const auto hook = observers::after_compilation.load()) hook(start_);
}

}  // namespace mlx_like

#include "mlx_like/runtime/host/wait.h"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <stdexcept>
#include <thread>

#include "mlx_like/base/error.h"
#include "mlx_like/base/machine.h"
#include "mlx_like/runtime/host/polling.h"

namespace mlx_like {
namespace {

using namespace std::chrono_literals;

constexpr Clock::duration kCheckPeriod = 50ms;
// Many streams may be held for hours, and nothing but shut-down interrupts their threads.
constexpr Clock::duration kRuntimeCheckPeriod = 250ms;
// Even the shortest sleep takes about 60 µs, which matters little only after this long.
constexpr Clock::duration kPollSpinTime = 4ms;
constexpr Clock::duration kSpinTimeBeforeYielding = 30us;

std::atomic<void (*)()> interrupt_check = nullptr;
std::atomic<const char*> end_reason = nullptr;
std::atomic<int> spinners = 0;
thread_local bool interruptible = true;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Throws if a wait must end early.
class Interruptions {
 public:
  void check(Clock::time_point now) {
    if (const char* reason = end_reason) fail<std::runtime_error>("wait", reason);
    if (now < next_) return;
    next_ = now + kCheckPeriod;
    check_for_interrupt();
  }

 private:
  Clock::time_point next_ = Clock::now() + kCheckPeriod;
};

}  // namespace

int usable_cores() {
  static const int cores = [] {
    cpu_set_t allowed;
    const bool known = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
    const int seen =
        known ? CPU_COUNT(&allowed) : static_cast<int>(std::thread::hardware_concurrency());
    return std::min(seen, Machine().core_quota().value_or(seen));
  }();
  return cores;
}

void set_interrupt_check(void (*check)()) { interrupt_check = check; }

bool has_interrupt_check() { return interruptible && interrupt_check.load() != nullptr; }

void check_for_interrupt() {
  const auto check = interrupt_check.load();
  if (check != nullptr && interruptible) check();
}

void ignore_interrupts() { interruptible = false; }

bool is_runtime_thread() { return !interruptible; }

void forget_spinners() { spinners = 0; }

void end_all_waits(const char* reason) { end_reason = reason; }

bool spin_until(const std::function<bool()>& condition, Clock::duration limit) {
  if (condition()) return true;
  struct Spinner {
    const bool allowed = ++spinners < usable_cores();
    ~Spinner() { --spinners; }
  } spinner;
  if (!spinner.allowed) return false;
  const Clock::time_point start = Clock::now();
  for (Clock::duration spent{}; spent < limit; spent = Clock::now() - start) {
    for (int i = 0; i < 16; ++i) {
      if (condition()) return true;
      relax();
    }
    // On busy cores, the thread that is waited for may need this one.
    if (spent > kSpinTimeBeforeYielding) std::this_thread::yield();
  }
  return false;
}

void poll_until(const std::function<bool()>& condition) {
  const Clock::time_point start = Clock::now();
  if (spin_until(condition, kPollSpinTime)) return;
  Interruptions interruptions;
  while (!condition()) {
    interruptions.check(Clock::now());
    sleep_after(start);
  }
}

void HostCounter::raise(uint64_t value) {
  uint64_t seen = value_.load();
  while (seen < value && !value_.compare_exchange_weak(seen, value)) {
  }
  ++changes_;
  if (sleepers_ > 0) syscall(SYS_futex, &changes_, FUTEX_WAKE_PRIVATE, INT_MAX);
}

bool HostCounter::wait(uint64_t value, Clock::time_point deadline) const {
  if (spin_until([&] { return this->value() >= value; }, kSpinTime)) return true;
  Interruptions interruptions;
  const Clock::duration period = interruptible ? kCheckPeriod : kRuntimeCheckPeriod;
  for (Clock::time_point now = Clock::now(); now < deadline; now = Clock::now()) {
    if (nap(value, std::min(period, deadline - now))) return true;
    interruptions.check(Clock::now());
  }
  return this->value() >= value;
}

bool HostCounter::sleep_until(uint64_t value, Clock::time_point deadline) const {
  if (spin_until([&] { return this->value() >= value; }, kSpinTime)) return true;
  for (Clock::time_point now = Clock::now(); now < deadline; now = Clock::now()) {
    if (nap(value, std::min<Clock::duration>(1h, deadline - now))) return true;
  }
  return this->value() >= value;
}

bool HostCounter::nap(uint64_t value, Clock::duration limit) const {
  const uint32_t changes = changes_;
  if (value_ >= value) return true;
  const timespec time{limit / 1s, limit % 1s / 1ns};
  ++sleepers_;
  syscall(SYS_futex, &changes_, FUTEX_WAIT_PRIVATE, changes, &time);
  --sleepers_;
  return value_ >= value;
}

}  // namespace mlx_like

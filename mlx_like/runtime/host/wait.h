// How threads wait: they spin briefly, at most one fewer than the cores at a time, then sleep.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>

namespace mlx_like {

/// The clock of every deadline.
using Clock = std::chrono::steady_clock;

/// The cores that this process may use.
int usable_cores();

/// Sets a function that a user's thread calls about every 50 ms while it waits. An exception from
/// it ends the wait, and the work goes on. Python answers Ctrl-C with this.
void set_interrupt_check(void (*check)());
/// Calls it now, between the parts of some long work. The thread must hold none of our locks.
void check_for_interrupt();
/// Whether that would do anything on this thread.
bool has_interrupt_check();

/// Keeps the interrupt check away from the calling thread, which is the runtime's own.
void ignore_interrupts();
bool is_runtime_thread();

/// Makes every wait that would sleep, now or later, throw this reason. It cannot be undone.
void end_all_waits(const char* reason);

/// In a forked child, which has none of the threads that were spinning.
void forget_spinners();

/// Spins until the condition holds or the time is up, and says which. If too many threads are
/// spinning, it only tests the condition.
bool spin_until(const std::function<bool()>& condition, Clock::duration limit);

/// Waits for a condition whose cause cannot wake a thread, such as a store by a GPU. It sleeps in
/// slices that grow with the time waited, to 1 ms. It throws if interrupted, or at shut-down.
void poll_until(const std::function<bool()>& condition);

/// How long a thread spins before it sleeps, when whatever it waits for can wake it.
inline constexpr std::chrono::microseconds kSpinTime{200};

/// A counter on the host that only rises, and wakes those who wait for it.
class HostCounter {
 public:
  /// The highest value so far.
  uint64_t value() const { return value_.load(); }
  /// Raises the counter to this value, and wakes those who wait.
  void raise(uint64_t value);

  /// False if the deadline came first. It throws if interrupted, or at shut-down.
  bool wait(uint64_t value, Clock::time_point deadline = Clock::time_point::max()) const;
  /// The same for an idle thread: nothing else ends it, and it does not wake to look.
  bool sleep_until(uint64_t value, Clock::time_point deadline) const;

 private:
  /// Sleeps unless the value is reached, for at most this long.
  bool nap(uint64_t value, Clock::duration limit) const;

  std::atomic<uint64_t> value_ = 0;
  std::atomic<uint32_t> changes_ = 0;  // the futex word
  mutable std::atomic<uint32_t> sleepers_ = 0;
};

}  // namespace mlx_like

#pragma once

#include <pthread.h>

#include <cstdint>
#include <mutex>

namespace mlx_like {

/// It spins a little before it sleeps. None is held across a wait or a driver call.
class Mutex {
 public:
  /// Unless NDEBUG is defined, it aborts if the thread holds a lock that must come later.
  void lock();
  void unlock();

 private:
  alignas(64) pthread_mutex_t mutex_ = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
};

/// The process's locks, in the order in which they may be nested. Workers' own locks come after
/// `streams`, and only a thread that holds that one may hold several of them. A fork takes them
/// all, so that the child finds nothing half changed.
enum class Lock : uint8_t {
  /// Held while tasks are made and pushed, and while nodes' contents and buffers' fences and copies
  /// change. So every task waits only for tasks made before it, and waits can form no cycle.
  scheduling,
  waits,
  events,
  live_nodes,
  releases,
  streams,
  unread_failures,
  index_statuses,
  fences,
  traces,
  pools,
};

Mutex& mutex_for(Lock lock);

[[nodiscard]] inline std::unique_lock<Mutex> locked(Lock lock) {
  return std::unique_lock(mutex_for(lock));
}

}  // namespace mlx_like

#pragma once

#include <pthread.h>

#include <cstdint>
#include <mutex>

namespace mlx_like {

/// It spins a little before it sleeps. None is held across a wait or a driver call.
class Mutex {
 public:
  void lock() { pthread_mutex_lock(&mutex_); }
  void unlock() { pthread_mutex_unlock(&mutex_); }

 private:
  alignas(64) pthread_mutex_t mutex_ = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
};

/// The process's locks, in the order in which they may be nested. Workers' own locks come after
/// `streams`. A fork takes them all, so that the child finds nothing half changed.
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

inline Mutex& mutex_for(Lock lock) {
  static constinit Mutex mutexes[static_cast<int>(Lock::pools) + 1];
  return mutexes[static_cast<int>(lock)];
}

[[nodiscard]] inline std::unique_lock<Mutex> locked(Lock lock) {
  return std::unique_lock(mutex_for(lock));
}

}  // namespace mlx_like

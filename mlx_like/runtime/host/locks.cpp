#include "mlx_like/runtime/host/locks.h"

#include <array>
#include <cstdio>
#include <cstdlib>
#include <functional>

#include "mlx_like/runtime/host/lock_waiters.h"

namespace mlx_like {
namespace {

#ifdef NDEBUG
constexpr bool kChecksOrder = false;
#else
constexpr bool kChecksOrder = true;
#endif

constexpr size_t kLockCount = static_cast<size_t>(Lock::pools) + 1;
constinit std::array<Mutex, kLockCount> mutexes;

/// The locks in their order, with the workers' own among them.
constexpr std::array kNames{"scheduling",     "waits",   "events",     "live_nodes",
                            "releases",       "streams", "a worker's", "unread_failures",
                            "index_statuses", "fences",  "traces",     "pools"};
static_assert(kNames.size() == kLockCount + 1);
constexpr auto kStreamsRank = static_cast<size_t>(Lock::streams);
constexpr size_t kWorkersRank = kStreamsRank + 1;

/// How many locks of each rank the thread holds.
thread_local std::array<int, kNames.size()> held{};

size_t rank_of(const Mutex* mutex) {
  const std::less<const Mutex*> is_before;
  if (is_before(mutex, &mutexes.front()) || is_before(&mutexes.back(), mutex)) return kWorkersRank;
  const auto number = static_cast<size_t>(mutex - mutexes.data());
  return number < kWorkersRank ? number : number + 1;
}

void note_taken(size_t rank) {
  const bool may_repeat = rank == kWorkersRank && held[kStreamsRank] > 0;
  for (size_t later = may_repeat ? rank + 1 : rank; later < held.size(); ++later) {
    if (held[later] == 0) continue;
    std::fprintf(stderr, "[locks] Out of order: a thread takes %s lock while it holds %s lock.\n",
                 kNames[rank], kNames[later]);
    std::abort();
  }
  ++held[rank];
}

}  // namespace

void Mutex::lock() {
  if constexpr (kChecksOrder) note_taken(rank_of(this));
  if (pthread_mutex_trylock(&mutex_) == 0) return;
  const bool counts = this == &mutex_for(Lock::scheduling);
  if (counts) ++scheduling_waiters;
  pthread_mutex_lock(&mutex_);
  if (counts) --scheduling_waiters;
}

void Mutex::unlock() {
  if constexpr (kChecksOrder) --held[rank_of(this)];
  pthread_mutex_unlock(&mutex_);
}

Mutex& mutex_for(Lock lock) { return mutexes[static_cast<size_t>(lock)]; }

}  // namespace mlx_like

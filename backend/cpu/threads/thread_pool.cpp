#include "backend/cpu/threads/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <exception>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "mlx_like/base/integers.h"
#include "mlx_like/runtime/host/cores.h"
#include "mlx_like/runtime/host/interrupts.h"
#include "mlx_like/runtime/host/wait.h"

namespace mlx_like::cpu {
namespace {

/// Common builds of OpenBLAS have buffers for twice this many callers.
constexpr int kMaxThreads = 64;
/// Long enough to bridge the gap between two steps, since waking a thread takes about as long.
constexpr auto kSpinTime = std::chrono::microseconds(50);

/// One parallel loop. It lives on its caller's stack, until its last helper has left.
struct Job {
  int64_t count;
  int64_t grain;
  RangeFunction body;
  const void* context;
  std::atomic<int64_t> next = 0;
  std::atomic<int> helpers = 0;
  std::atomic_flag failed = {};
  std::exception_ptr failure = nullptr;

  /// Returns once every range has been taken.
  void work() noexcept {
    try {
      for (int64_t first = next.fetch_add(grain); first < count; first = next.fetch_add(grain)) {
        stop_if_exiting();
        body(context, first, std::min(count, first + grain));
      }
    } catch (...) {
      next = count;
      if (!failed.test_and_set()) failure = std::current_exception();
    }
  }
};

class Pool {
 public:
  void run(Job& job) {
    offer(job);
    job.work();
    std::unique_lock lock(mutex_);
    withdraw(job);
    lock.unlock();
    const auto is_alone = [&job] { return job.helpers == 0; };
    if (!is_alone() && !spin_until(is_alone, kSpinTime)) {
      lock.lock();
      helper_left_.wait(lock, is_alone);
    }
  }

 private:
  void offer(Job& job) {
    const int64_t ranges = ceil_div(job.count, job.grain);
    int64_t threads = std::min<int64_t>(ranges, thread_count());
    // With about one range to a thread, a thread fewer would mean a second round.
    if (ranges > 2 * threads)
      threads = std::min<int64_t>(threads, usable_cores() - cores_kept_for_gpu_streams());
    int64_t to_wake = 0;
    {
      const std::lock_guard lock(mutex_);
      grow_to(threads - 1);
      to_wake = threads - 1 - idle_spinners_;
      jobs_.push_back(&job);
      has_jobs_ = true;
    }
    for (int64_t i = 0; i < to_wake; ++i) job_offered_.notify_one();
  }

  void withdraw(Job& job) {
    std::erase(jobs_, &job);
    has_jobs_ = !jobs_.empty();
  }

  void grow_to(int64_t size) {
    try {
      for (; size_ < size; ++size_) {
        std::thread([this] { serve(); }).detach();
        ++idle_spinners_;
      }
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
      // The system has no more threads to give, and a caller needs none to finish its job.
    }
  }

  [[noreturn]] void serve() {
    pthread_setname_np(pthread_self(), "mlx_like pool");
    const auto has_jobs = [this] { return has_jobs_.load(); };
    while (true) {
      spin_until(has_jobs, kSpinTime);
      std::unique_lock lock(mutex_);
      --idle_spinners_;
      job_offered_.wait(lock, has_jobs);
      Job& job = *jobs_[turn_++ % jobs_.size()];
      ++job.helpers;
      lock.unlock();
      job.work();
      lock.lock();
      withdraw(job);
      ++idle_spinners_;
      if (--job.helpers == 0) helper_left_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable job_offered_;
  std::condition_variable helper_left_;
  std::vector<Job*> jobs_;  // those that may have ranges left
  std::atomic<bool> has_jobs_ = false;
  size_t turn_ = 0;
  int64_t size_ = 0;
  int64_t idle_spinners_ = 0;  // they will see a job without being woken
};

// A pool is never destroyed. A forked child has none of its threads, so it starts another.
std::atomic<Pool*> current_pool = nullptr;

[[gnu::constructor]] void watch_for_forks() {
  pthread_atfork(nullptr, nullptr, [] { current_pool = nullptr; });
}

Pool& pool() {
  Pool* existing = current_pool;
  if (existing != nullptr) return *existing;
  auto fresh = std::make_unique<Pool>();
  return current_pool.compare_exchange_strong(existing, fresh.get()) ? *fresh.release() : *existing;
}

}  // namespace

int thread_count() {
  static const int count = [] {
    // It may be a list, whose later numbers are for nested loops.
    const char* setting = std::getenv("OMP_NUM_THREADS");
    const long bound = setting == nullptr ? 0 : std::strtol(setting, nullptr, 10);
    const int cores = std::clamp(usable_cores(), 1, kMaxThreads);
    return bound > 0 && bound < cores ? static_cast<int>(bound) : cores;
  }();
  return count;
}

void run_on_pool(int64_t count, int64_t grain, RangeFunction body, const void* context) {
  Job job{.count = count, .grain = grain, .body = body, .context = context};
  pool().run(job);
  if (job.failure) std::rethrow_exception(job.failure);
}

}  // namespace mlx_like::cpu

#include "mlx_like/runtime/lifecycle.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <thread>

#include "mlx_like/runtime/stream.h"
#include "mlx_like/runtime/wait.h"

namespace mlx_like {
namespace {

std::atomic<bool> stopping = false;
std::atomic<int> calls = 0;
std::atomic<bool> any_thread_ran = false;

struct MainThreadExit {
  ~MainThreadExit() { shut_down(); }
};

void after_fork_in_child() {
  if (!any_thread_ran) return;
  calls = 0;
  end_all_waits(
      "This process was forked after its parent had evaluated arrays, so it has no streams. Start "
      "it with spawn or forkserver instead.");
}

// Libraries that are opened later register exit handlers that run before ours. But `exit` destroys
// its thread's thread-local objects before it runs any handler.
[[gnu::constructor]] void watch_the_process() {
  if (gettid() == getpid()) {
    static thread_local const MainThreadExit at_exit;
  }
  std::atexit(shut_down);
  pthread_atfork(nullptr, nullptr, after_fork_in_child);
}

}  // namespace

BackendCall::BackendCall() {
  any_thread_ran.store(true, std::memory_order_relaxed);
  ++calls;
  if (!stopping) return;
  --calls;
  while (true) pause();
}

BackendCall::~BackendCall() { --calls; }

void shut_down() {
  stopping = true;
  end_all_waits("The process is exiting, and its streams have stopped.");
  while (calls > 0) std::this_thread::sleep_for(std::chrono::microseconds(200));
}

}  // namespace mlx_like

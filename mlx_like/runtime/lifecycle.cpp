#include "mlx_like/runtime/lifecycle.h"

#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <thread>

#include "mlx_like/runtime/fork.h"
#include "mlx_like/runtime/parking.h"
#include "mlx_like/runtime/stream.h"
#include "mlx_like/runtime/tally.h"
#include "mlx_like/runtime/timeline.h"
#include "mlx_like/runtime/wait.h"

namespace mlx_like {
namespace {

std::atomic<bool> stopping = false;
constinit Tally calls;
thread_local int own_calls = 0;

struct MainThreadExit {
  ~MainThreadExit() { shut_down(); }
};

// Libraries that are opened later register exit handlers that run before ours. But `exit` destroys
// its thread's thread-local objects before it runs any handler.
[[gnu::constructor]] void watch_the_process() {
  if (gettid() == getpid()) {
    static thread_local const MainThreadExit at_exit;
  }
  std::atexit(shut_down);
  Fork::install();
}

}  // namespace

BackendCall::BackendCall() {
  if (own_calls++ > 0) return;
  calls.add(1);
  if (!stopping || !is_runtime_thread()) return;
  calls.add(-1);
  while (true) pause();
}

BackendCall::~BackendCall() {
  if (--own_calls == 0) calls.add(-1);
}

void BackendCall::forget_all() { calls.add((own_calls > 0 ? 1 : 0) - calls.total()); }

bool is_shutting_down() { return stopping; }

void shut_down() {
  stopping = true;
  end_all_waits("The process is exiting, and its streams have stopped.");
  while (true) {
    const bool is_quiet = calls.total() == (own_calls > 0 ? 1 : 0);
    // A parked stream would keep the driver, and whoever is inside it, from finishing.
    if (!Fork::lost_the_gpu()) {
      Parking::release_all();
      Timeline::release_parked_streams();
    }
    if (is_quiet) return;
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
}

}  // namespace mlx_like

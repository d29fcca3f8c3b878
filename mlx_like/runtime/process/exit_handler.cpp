// Stops the streams before the libraries that they call are torn down.
#include <unistd.h>

#include <cstdlib>
#include <thread>

#include "mlx_like/runtime/host/fork.h"
#include "mlx_like/runtime/host/lifecycle.h"
#include "mlx_like/runtime/host/wait.h"
#include "mlx_like/runtime/process/fork_handler.h"
#include "mlx_like/runtime/stream.h"
#include "mlx_like/runtime/streams/parking.h"
#include "mlx_like/runtime/tasks/event_state.h"

namespace mlx_like {
namespace {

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
  ForkHandler::install();
}

}  // namespace

void shut_down() {
  begin_shutting_down();
  end_all_waits("The process is exiting, and its streams have stopped.");
  while (true) {
    const bool is_quiet = !BackendCall::is_another_thread_inside();
    // A parked stream would keep the driver, and whoever is inside it, from finishing.
    if (!Fork::lost_the_gpu()) {
      Parking::release_all();
      EventState::release_parked_streams();
    }
    if (is_quiet) return;
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
}

}  // namespace mlx_like

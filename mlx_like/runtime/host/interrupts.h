// Ctrl-C during long work on a user's thread. Waits answer it by themselves (wait.h).
#pragma once

#include <csignal>
#include <exception>

namespace mlx_like {

/// Throws once the process is exiting, which waits for the running kernels. A long one calls it.
void stop_if_exiting();

/// For work that may be under a lock, where the interrupt check cannot run. While a watch lives,
/// it notices SIGINT beside the signal's own handler, and `poll` throws `Interrupted` from then on.
/// Whoever catches that runs the check outside the lock, and starts again if the check lets it.
class InterruptWatch {
 public:
  struct Interrupted : std::exception {};

  InterruptWatch();
  ~InterruptWatch();
  InterruptWatch(const InterruptWatch&) = delete;
  InterruptWatch& operator=(const InterruptWatch&) = delete;

  /// It does nothing unless the calling thread has a watch.
  static void poll();

 private:
  bool is_installed_ = false;
};

}  // namespace mlx_like

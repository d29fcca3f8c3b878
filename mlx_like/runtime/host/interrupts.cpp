#include "mlx_like/runtime/host/interrupts.h"

#include <unistd.h>

#include <atomic>

#include "mlx_like/base/error.h"
#include "mlx_like/runtime/host/lifecycle.h"
#include "mlx_like/runtime/host/wait.h"

namespace mlx_like {
namespace {

using SignalAction = struct sigaction;

std::atomic<bool> has_arrived = false;
thread_local bool is_watching = false;
SignalAction own_action;

void notice(int signal, siginfo_t* info, void* context) {
  if ((own_action.sa_flags & SA_SIGINFO) != 0) {
    own_action.sa_sigaction(signal, info, context);
  } else {
    own_action.sa_handler(signal);
  }
  has_arrived = true;
}

}  // namespace

void stop_if_exiting() {
  if (is_shutting_down()) fail<std::runtime_error>("eval", "The process is exiting.");
}

InterruptWatch::InterruptWatch() {
  // An interpreter handles signals, and changes their handlers, on its main thread alone.
  if (!has_interrupt_check() || gettid() != getpid()) return;
  sigaction(SIGINT, nullptr, &own_action);
  if (own_action.sa_handler == SIG_DFL || own_action.sa_handler == SIG_IGN) return;
  SignalAction noticing = own_action;
  noticing.sa_flags |= SA_SIGINFO;
  noticing.sa_sigaction = notice;
  has_arrived = false;
  is_watching = is_installed_ = sigaction(SIGINT, &noticing, nullptr) == 0;
}

InterruptWatch::~InterruptWatch() {
  if (!is_installed_) return;
  sigaction(SIGINT, &own_action, nullptr);
  is_watching = has_arrived = false;
}

void InterruptWatch::poll() {
  if (has_arrived.load(std::memory_order_relaxed) && is_watching) throw Interrupted();
}

}  // namespace mlx_like

#include "mlx_like/runtime/host/threads.h"

#include <pthread.h>

#include <csignal>
#include <thread>

#include "mlx_like/runtime/host/wait.h"

namespace mlx_like {

void start_thread(std::string name, std::function<void()> body) {
  std::thread([name = std::move(name), body = std::move(body)] {
    sigset_t signals;
    sigemptyset(&signals);
    // A host call may start a process, which inherits the mask, so only Ctrl-C's is blocked.
    sigaddset(&signals, SIGINT);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    pthread_setname_np(pthread_self(), name.c_str());
    ignore_interrupts();
    body();
  }).detach();
}

}  // namespace mlx_like

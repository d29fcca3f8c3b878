#include "mlx_like/runtime/host/locks.h"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <catch2/catch.hpp>
#include <csignal>

// Only a build with assertions checks the order. ThreadSanitizer would report these cases itself.
#if !defined(NDEBUG) && !defined(__SANITIZE_THREAD__)

namespace mlx_like {
namespace {

bool aborts_when_nested(Mutex& outer, Mutex& inner) {
  const pid_t child = fork();
  if (child == 0) {
    std::signal(SIGABRT, SIG_DFL);
    const rlimit no_core{0, 0};
    setrlimit(RLIMIT_CORE, &no_core);
    close(STDERR_FILENO);
    outer.lock();
    inner.lock();
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  return WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT;
}

TEST_CASE("a lock that is taken out of order aborts a build with assertions") {
  Mutex of_a_worker;
  Mutex of_another;
  CHECK_FALSE(aborts_when_nested(mutex_for(Lock::scheduling), mutex_for(Lock::pools)));
  CHECK_FALSE(aborts_when_nested(mutex_for(Lock::streams), of_a_worker));
  CHECK_FALSE(aborts_when_nested(of_a_worker, mutex_for(Lock::unread_failures)));
  CHECK(aborts_when_nested(mutex_for(Lock::pools), mutex_for(Lock::scheduling)));
  CHECK(aborts_when_nested(mutex_for(Lock::events), mutex_for(Lock::events)));
  CHECK(aborts_when_nested(of_a_worker, mutex_for(Lock::streams)));
  CHECK(aborts_when_nested(of_a_worker, of_another));
}

}  // namespace
}  // namespace mlx_like

#endif

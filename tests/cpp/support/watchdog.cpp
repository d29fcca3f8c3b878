#define CATCH_CONFIG_EXTERNAL_INTERFACES
#include "tests/cpp/support/watchdog.h"

#include <unistd.h>

#include <catch2/catch.hpp>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <thread>

#include "mlx_like/runtime/host/wait.h"
#include "mlx_like/runtime/stream.h"

namespace mlx_like::testing {
namespace {

class Watchdog {
 public:
  Watchdog() {
    std::thread([this] { guard(); }).detach();
  }

  void watch(std::string what) {
    const std::lock_guard lock(mutex_);
    what_ = std::move(what);
    start_ = Clock::now();
  }

 private:
  [[noreturn]] void guard() {
    std::unique_lock lock(mutex_);
    while (Clock::now() < start_ + patience_) {
      const Clock::time_point deadline = start_ + patience_;
      lock.unlock();
      std::this_thread::sleep_until(deadline);
      lock.lock();
    }
    std::fflush(stdout);
    std::fprintf(stderr, "This hangs: %s\n", what_.c_str());
    alarm(5);  // The report may hang too.
    std::fprintf(stderr, "%s\n", stream_report().c_str());
    std::_Exit(EXIT_FAILURE);
  }

  const std::chrono::seconds patience_{setting("MLX_LIKE_TEST_PATIENCE", 60)};
  std::mutex mutex_;
  std::string what_;
  Clock::time_point start_ = Clock::now();
};

struct WatchEachTest : Catch::TestEventListenerBase {
  using TestEventListenerBase::TestEventListenerBase;

  void testCaseStarting(const Catch::TestCaseInfo& test) override { watch(test.name); }
};

}  // namespace

CATCH_REGISTER_LISTENER(WatchEachTest)

void watch(std::string what) {
  static auto* const watchdog = new Watchdog;
  watchdog->watch(std::move(what));
}

uint64_t setting(const char* name, uint64_t otherwise) {
  const char* text = std::getenv(name);
  return text == nullptr ? otherwise : std::stoull(text);
}

}  // namespace mlx_like::testing

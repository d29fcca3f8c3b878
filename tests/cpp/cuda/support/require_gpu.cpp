#define CATCH_CONFIG_EXTERNAL_INTERFACES
#include <catch2/catch.hpp>
#include <cstdio>
#include <cstdlib>

#include "mlx_like/base/error.h"
#include "mlx_like/runtime/backend.h"

namespace {

constexpr int kSkipped = 77;

struct RequireGpu : Catch::TestEventListenerBase {
  using TestEventListenerBase::TestEventListenerBase;

  void testRunStarting(const Catch::TestRunInfo& /*run*/) override {
    try {
      mlx_like_open_backend();
    } catch (const mlx_like::DeviceError& error) {
      std::printf("Skipped: these tests need a GPU. %s\n", error.what());
      std::exit(kSkipped);
    }
  }
};

}  // namespace

CATCH_REGISTER_LISTENER(RequireGpu)

#define CATCH_CONFIG_RUNNER
#include <catch2/catch.hpp>
#include <cstdio>

#include "mlx_like/runtime/devices.h"

namespace {

constexpr int kSkipped = 77;

}  // namespace

int main(int argc, char* argv[]) try {
  if (argc > 1 && std::string_view(argv[1]) == "[gpu]" &&
      !mlx_like::is_available(mlx_like::Device::gpu)) {
    std::printf("Skipped, as there is no GPU: %s\n", mlx_like::gpu_unavailable_reason().c_str());
    return kSkipped;
  }
  return Catch::Session().run(argc, argv);
} catch (const std::exception& error) {
  std::printf("%s\n", error.what());
  return 1;
}

#include "backend/cuda/routines/clearing.h"

#include "backend/cuda/jit/kernel_text.h"
#include "backend/cuda/kernels/common/clear_parameters.h"
#include "mlx_like/base/integers.h"

namespace mlx_like::cuda {
namespace {

constexpr uint32_t kThreads = 512;

std::string source() {
  return KernelText{.header = "common/clear.cuh",
                    .bounds = std::to_string(kThreads),
                    .parameters = "ClearParameters",
                    .body = "  clear(p);\n"}
      .source();
}

}  // namespace

Clearing::Clearing(Gpu& gpu) : kernel_(Kernel::find(gpu, source())) {}

uint64_t* Clearing::launch(const Launch& launch, int64_t words) {
  auto* first = reinterpret_cast<uint64_t*>(launch.arguments.scratch);
  kernel_->launch_with(
      launch, {.blocks_x = checked_blocks(ceil_div(words, kThreads)), .threads_x = kThreads},
      ClearParameters{first, words});
  return first;
}

}  // namespace mlx_like::cuda

#include "backend/cuda/launch/launcher.h"

#include "backend/cuda/sync/event_kernels.h"

namespace mlx_like::cuda {

void park(Gpu& gpu, const Launch& launch) {
  if (launch.wait.counter == nullptr) return;
  EventKernels::of(gpu).wait(launch.stream, {launch.wait.counter, 1}, launch.wait.value);
}

}  // namespace mlx_like::cuda

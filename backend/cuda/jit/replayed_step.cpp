#include "backend/cuda/jit/replayed_step.h"

#include "backend/cuda/jit/replay.h"

namespace mlx_like::cuda {

size_t ReplayedStep::scratch_bytes(const Arguments& arguments) {
  update_parameters(arguments);
  if (!scratch_bytes_) scratch_bytes_ = launcher_.scratch_bytes(arguments);
  return *scratch_bytes_;
}

bool ReplayedStep::launch(const Launch& launch) {
  update_parameters(launch.arguments);
  const bool is_synchronised = launch.signal.counter != nullptr || launch.wait.counter != nullptr;
  if (inputs_.update_buffers(launch.arguments) || is_synchronised) kernels_.reset();
  Replay& replay = *launch.replay;
  const size_t first = replay.size();
  if (kernels_ && kernels_->first == first) {
    replay.keep_until(kernels_->end);
    return false;
  }
  kernels_.reset();
  const bool raised = launcher_.launch(launch);
  if (!is_synchronised) kernels_ = Kernels{first, replay.size()};
  return raised;
}

void ReplayedStep::update_parameters(const Arguments& arguments) {
  if (!inputs_.update_parameters(arguments)) return;
  scratch_bytes_.reset();
  kernels_.reset();
}

}  // namespace mlx_like::cuda

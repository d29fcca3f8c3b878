#pragma once

#include <cstddef>
#include <optional>

#include "backend/cuda/launch/launcher.h"
#include "backend/cuda/launch/step_inputs.h"

namespace mlx_like::cuda {

/// Calls the launcher of a step in a replay only when that could have another effect than before.
class ReplayedStep {
 public:
  /// For one step, or for a bundle.
  ReplayedStep(std::span<const Step> steps, Launcher& launcher)
      : launcher_(launcher), inputs_(steps) {}

  size_t scratch_bytes(const Arguments& arguments);
  /// The launch always has the same replay, whose last run this step took part in.
  bool launch(const Launch& launch);
  /// For when the replay's last run was cut short.
  void forget_kernels() { kernels_.reset(); }

 private:
  /// Its place in the replay.
  struct Kernels {
    size_t first;
    size_t end;
  };

  void update_parameters(const Arguments& arguments);

  Launcher& launcher_;
  StepInputs inputs_;
  std::optional<size_t> scratch_bytes_;
  std::optional<Kernels> kernels_;
};

}  // namespace mlx_like::cuda

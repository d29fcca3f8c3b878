#pragma once

#include <memory>
#include <span>
#include <vector>

#include "backend/cuda/driver/device.h"
#include "backend/cuda/launcher.h"
#include "mlx_like/runtime/backend.h"

namespace mlx_like::cuda {

/// A launcher for each step.
class CudaExecutable final : public Executable {
 public:
  CudaExecutable(Gpu& gpu, std::span<const Step> steps);

  size_t scratch_bytes(const Arguments& arguments) override;

  /// Launches the steps in order. Returns whether the last raises the signal itself.
  bool launch(const Launch& launch);

 private:
  Gpu& gpu_;
  std::vector<std::unique_ptr<Launcher>> launchers_;
  bool warmed_ = false;
};

}  // namespace mlx_like::cuda

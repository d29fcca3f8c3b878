#pragma once

#include <memory>
#include <span>

#include "mlx_like/runtime/backend.h"
#include "tests/simulated/device_stream.h"

namespace mlx_like::simulated {

class SimulatedExecutable : public Executable {
 public:
  explicit SimulatedExecutable(std::span<const Step> steps);

  size_t scratch_bytes(const Arguments& /*arguments*/) override { return 0; }

  /// The work of one run. It first loads the kernels that are new to the device, which blocks while
  /// a stream is parked, and it throws if the test asked for a failure.
  Work bind(int device, const Arguments& arguments);

 private:
  struct Kernels;

  void load(int device, const Arguments& arguments);

  /// Shared with the runs that are still queued.
  std::shared_ptr<const Kernels> kernels_;
  bool has_run_ = false;
};

}  // namespace mlx_like::simulated

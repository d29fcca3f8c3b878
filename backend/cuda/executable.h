#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "backend/cuda/bundles/bundle.h"
#include "backend/cuda/driver/device.h"
#include "backend/cuda/jit/replay.h"
#include "backend/cuda/jit/replayed_step.h"
#include "backend/cuda/launch/launcher.h"
#include "backend/cuda/launch/overlap.h"
#include "mlx_like/runtime/backend.h"

namespace mlx_like::cuda {

/// A launcher for each step or bundle. Once they keep running, stretches of generated kernels are
/// replayed.
class CudaExecutable final : public Executable {
 public:
  CudaExecutable(const Target& target, std::span<const Step> steps);

  bool start_compiling(const Arguments& arguments) override;
  size_t scratch_bytes(const Arguments& arguments) override;

  /// Launches the steps in order. Returns whether the last raises the signal itself.
  bool launch(const Launch& launch, bool may_replay);

  /// If it is one kernel of one block, adds that to the launch's replay, and returns true.
  bool linger(const Launch& launch);

 private:
  /// Launchers from `first` up to `end`. They have a replay if that pays.
  struct Stretch {
    size_t first;
    size_t end;
    std::unique_ptr<Replay> replay;
    /// Those of its launchers that may call a library.
    std::vector<const Launcher*> library_callers = {};
    /// From its first run on, if it has a replay.
    std::optional<Overlaps> overlaps = {};
    /// From its first replay on, one for each launcher.
    std::vector<ReplayedStep> replayed = {};
    /// Whether a replay has begun and not ended.
    bool is_unfinished = false;
  };

  void begin_replay(Stretch& stretch);
  bool launch_stretch(Stretch& stretch, Launch launch);

  const Target target_;
  /// It has a unit for each launcher.
  Bundling bundling_;
  std::vector<std::unique_ptr<Launcher>> launchers_;
  /// In this run. Steps share the scratch, so these cannot overlap.
  std::vector<bool> uses_scratch_;
  std::vector<Stretch> stretches_;
  bool warmed_ = false;
  int direct_runs_ = 0;
};

}  // namespace mlx_like::cuda

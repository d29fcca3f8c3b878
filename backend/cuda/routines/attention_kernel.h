// What the launchers of our own attention kernels share.
#pragma once

#include <memory>
#include <string>

#include "backend/cuda/jit/kernel_text.h"
#include "backend/cuda/kernels/attention/parameters.h"
#include "backend/cuda/launch/launcher.h"
#include "mlx_like/runtime/routines/attention.h"

namespace mlx_like::cuda {

/// How a kernel shares out its work.
struct AttentionForm {
  uint32_t threads() const { return 32 * warps; }

  /// The kernel's text but for its header and its statements, which can name the struct `Form`.
  KernelText text(const RoutineStep& routine, std::string parameters) const;

  int warps = 4;
  /// The queries, or keys, whose sums one warp holds.
  int rows = 16;
  /// How many of the others it takes at a time.
  int step = 64;
  int cluster = 1;
  /// The blocks that a multiprocessor should have registers for.
  int residents = 1;
};

HeadRows rows_of(const Tensor& tensor);
AttentionParameters parameters_of(const AttentionRun& run);

std::unique_ptr<Launcher> make_decode_launcher(const Target& target, const RoutineStep& step);
std::unique_ptr<Launcher> make_tiled_launcher(const Target& target, const RoutineStep& step);

}  // namespace mlx_like::cuda

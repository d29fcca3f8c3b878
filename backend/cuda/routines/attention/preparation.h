// The kernels that come before those that attend by tiles, and leave their results in the scratch.
#pragma once

#include <cstddef>
#include <memory>

#include "backend/cuda/jit/kernel.h"
#include "backend/cuda/kernels/attention/tile_parameters.h"
#include "mlx_like/runtime/routines/attention.h"

namespace mlx_like::cuda {

/// Finds which parts of a mask hide all their keys, and which none.
class MaskSummariser {
 public:
  MaskSummariser(Gpu& gpu, Dtype mask);

  static size_t scratch_bytes(const AttentionRun& run);
  MaskSummary launch(const Launch& launch, const AttentionRun& run, std::byte* scratch) const;

 private:
  std::shared_ptr<Kernel> kernel_;
};

/// Splits float32 queries, keys and values into bfloat16 parts.
class RowSplitter {
 public:
  explicit RowSplitter(Gpu& gpu);

  static size_t scratch_bytes(const AttentionRun& run);
  /// Points the rows of a kernel for the result at the parts, which follow as further examples.
  void launch(const Launch& launch, const AttentionRun& run, std::byte* scratch,
              TileParameters& tiles) const;

 private:
  std::shared_ptr<Kernel> kernel_;
};

}  // namespace mlx_like::cuda

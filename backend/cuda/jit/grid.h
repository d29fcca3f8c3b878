#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/cuda/jit/variant.h"

namespace mlx_like::cuda {

/// The shape of a launch.
struct Grid {
  uint32_t blocks_x = 1, blocks_y = 1, blocks_z = 1;
  uint32_t threads_x = 1, threads_y = 1, threads_z = 1;
  /// Dynamic shared memory, up to all that the device lets a block have.
  uint32_t shared_bytes = 0;
  /// As the kernel's __cluster_dims__ declares it.
  uint32_t blocks_in_cluster = 1;
  /// Whether it has a block for each multiprocessor, which takes half of it (replay.h).
  bool is_spread = false;

  bool is_one_block() const { return blocks_x == 1 && blocks_y == 1 && blocks_z == 1; }
  bool operator==(const Grid&) const = default;
};

/// What a device, or a partition of one, runs at once.
struct Capacity {
  int multiprocessors;
  int threads_per_multiprocessor;
};

/// A count of blocks along x. Throws DeviceError if a launch cannot have so many.
uint32_t checked_blocks(int64_t blocks);

/// For a program that reduces, kernels/fused/rows.cuh gives the dimensions' meaning: `blocks_y`
/// above 1 splits each row.
Grid choose_grid(const Problem& problem, const Variant& variant, const Capacity& capacity);

/// Room for the partial results of split rows.
size_t partial_bytes(const Problem& problem, const Grid& grid);

}  // namespace mlx_like::cuda

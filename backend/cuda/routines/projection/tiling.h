// The shape of the tiles of kernels/projection/tiles.cuh, and how their blocks share the work.
#pragma once

#include "backend/cuda/routines/projection/families.h"

namespace mlx_like::cuda::projection {

inline constexpr int kLeastTileLines = 64;

/// How many tiles of this height take the rows, and whether they are sorted by matrix for that.
struct RowTiles {
  RowTiles(const Job& job, int64_t height);

  int64_t count = 0;
  bool are_grouped = false;
};

bool can_tile(const Job& job);

/// For a job that `can_tile`.
Choice choose_tiles(const Job& job, const Machine& machine);

}  // namespace mlx_like::cuda::projection

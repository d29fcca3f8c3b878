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

// These are for a job that `can_tile`.

/// Whether tiles take less time than unpacking shared weights for the library, and its product.
bool are_tiles_faster(const Job& job, const Machine& machine);
Choice choose_tiles(const Job& job, const Machine& machine);

}  // namespace mlx_like::cuda::projection

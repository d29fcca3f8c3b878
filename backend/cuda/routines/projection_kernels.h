// The kernels of Routine::projection: which one suits a problem, its grid and its source.
#pragma once

#include <string>

#include "backend/cuda/jit/grid.h"
#include "backend/cuda/kernels/projection/parameters.h"
#include "mlx_like/runtime/routines/projection.h"

namespace mlx_like::cuda::projection {

using mlx_like::projection::Problem;
using mlx_like::projection::Selection;

/// What tells one launcher's kernels apart. Each family has a file in kernels/.
struct Variant {
  enum class Family : uint8_t { strips, dots, tiles };

  Family family = Family::tiles;
  bool along_k = true;
  int row_tiles = 0, column_tiles = 0, chunk = 0, steps = 0;

  bool operator==(const Variant&) const = default;
};

struct Choice {
  Variant variant;
  Grid grid;
  /// If the rows are first sorted by matrix, the number of RowGroups.
  int64_t groups = 0;
};

/// It depends on no address, since scratch is sized before there are any.
Choice choose_kernel(const Problem& problem, bool has_aligned_weights, int multiprocessors);

Parameters parameters_of(const Problem& problem);

std::string source_of(const Problem& problem, const Variant& variant);
std::string grouping_source();
std::string unpacking_source(WeightFormat format, Dtype dtype);

}  // namespace mlx_like::cuda::projection

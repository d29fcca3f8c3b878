// Which family of kernels suits a job on a card, and in which shape.
#pragma once

#include <vector>

#include "backend/cuda/driver/card.h"
#include "backend/cuda/jit/grid.h"
#include "backend/cuda/routines/projection/job.h"

namespace mlx_like::cuda::projection {

/// The first two call cuBLASLt. Each of the others has a file in kernels/projection.
enum class Family : uint8_t { matmul, library, strips, tiles, dots, any_layout };

/// What a kernel's source assumes about a job, beyond its types and its neighbours.
struct Kind {
  int tile_threads() const {
    return shape.warps * kWarpSize + (uses_warpgroups ? kServingThreads : 0);
  }

  bool operator==(const Kind&) const = default;

  Family family = Family::any_layout;
  /// How many blocks must fit a multiprocessor's registers.
  int resident = 1;
  /// For any_layout.
  bool along_k = true;
  /// For strips. With `code_rows` they use CodeSums.
  StripShape strips = {};
  int code_rows = 0;
  /// For tiles.
  TileShape shape = {};
  bool uses_warpgroups = false;
};

struct Choice {
  /// Whether one kernel takes all the matrices, and an epilogue.
  bool fuses() const { return kind.family == Family::strips || kind.family == Family::tiles; }

  Kind kind;
  Grid grid = {};
  /// All but the addresses in the scratch.
  Parameters parameters = {};
  /// If the rows are first sorted by matrix, the number of RowGroups.
  int64_t groups = 0;
};

/// The part of a card that a queue has.
struct Machine {
  bool has_warpgroups() const { return card.compute_capability == 90; }

  Card card;
  int multiprocessors;
};

/// Whether some job with these options may call the library.
bool may_call_library(const Options& options);

/// The job with other numbers of rows, which between them meet each choice of tiles.
std::vector<Job> jobs_of_other_sizes(const Job& job);

/// The first family that accepts the job. It depends on no address.
Choice choose(const Job& job, const Machine& machine);

}  // namespace mlx_like::cuda::projection

// What the host passes to the kernels of Routine::projection. NVRTC compiles this header too.
#pragma once

#include "backend/cuda/kernels/common/parameters.h"

namespace mlx_like::cuda::projection {

/// A block of projection_tiles.cuh.
inline constexpr int kTileRows = 64;
inline constexpr int kTileColumns = 128;
inline constexpr int kTileThreads = 128;

/// A block of projection_dots.cuh makes a square of the output.
inline constexpr int kDotSide = 4;
inline constexpr int kDotThreads = 128;

inline constexpr int kGroupingThreads = 1024;
inline constexpr int kUnpackingThreads = 256;

/// Keeps the rows of projection_strips.cuh's partial sums in different banks.
inline constexpr int kStripPadding = 4;

/// The fewest weights that fill whole words when packed, and whole vectors when not.
constexpr int least_chunk(int bits) { return bits % 4 == 0 ? 8 : bits % 2 == 0 ? 16 : 32; }

/// The weights that a lane of projection_strips.cuh loads at once: about 16 bytes, with one scale.
constexpr int lane_chunk(int bits, int group_size) {
  return bits == 16 ? 8 : bits == 8 || group_size == 16 ? 16 : 32;
}

/// Up to kTileRows rows that share a matrix, as a range of `Parameters::order`.
struct RowGroup {
  int64_t matrix, first, count;
};

/// As mlx_like::projection::Problem.
struct Parameters {
  const void* x;
  const void* weights;
  const void* scales;
  const void* biases;
  const int64_t* selector;
  void* out;
  int64_t m, n, k;
  int64_t batch, repeats;
  int64_t matrix_stride, n_stride, k_stride;

  /// For tiles, if they are grouped: the output's rows, sorted by matrix.
  int64_t* order = nullptr;
  RowGroup* groups = nullptr;
  /// For strips: whether all inputs but x may be loaded before the wait.
  uint64_t is_settled = 0;
};

/// Unpacks `lines` × `length` weights, of which a line starts every `stride`.
struct UnpackingParameters {
  Parameters from;
  void* to;
  int64_t first, lines, length, stride;
};

}  // namespace mlx_like::cuda::projection

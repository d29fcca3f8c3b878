// Float32 products with a short side, whose large matrix is of halves (routines/thin_product.h).
#pragma once

#include "backend/cuda/kernels/projection/parameters.h"

namespace mlx_like::cuda::thin {

/// A warp of a contraction multiplies a step along k at once.
inline constexpr int kStepDepth = 32;
/// A block has so many lines of the halves.
inline constexpr int kTileLines = 16;
inline constexpr int kTiles = 2;
inline constexpr int kLines = kTiles * kTileLines;
/// The lines of the floats come in groups.
inline constexpr int kGroupLines = 8;
inline constexpr int kMaxContractionWarps = 16;

inline constexpr int kExpansionThreads = 256;
inline constexpr int kExpansionRows = 64;
inline constexpr int kExpansionColumns = 256;

inline constexpr int kMergingThreads = 128;

/// How a contraction finds its halves.
enum class Layout : uint8_t { along_k, gathered, across, segments };

/// Lines of k elements. Strides count elements.
struct Factor {
  const void* elements;
  int64_t lines, line_stride, k_stride;
};

/// The rows of a gathered product, in the groups that share a matrix and a block.
struct Grouping {
  const projection::RowGroup* groups;
  const int64_t* order;
  int64_t matrix_stride;
};

struct ContractionParameters {
  Factor halves, floats;
  /// Each part of k is summed into an output of its own. They are this deep, or else segments.
  int64_t depth, part_depth;
  const int64_t* segments;
  const int64_t* places;
  Grouping grouping;
  float* out;
  /// From one line of each factor to the next.
  int64_t out_stride_of_halves, out_stride_of_floats;
  /// A part's blocks along the lines of each factor.
  uint32_t blocks_of_halves, blocks_of_floats;
  float factor;
  /// Whether the floats' lines are aligned and dense, and every part a multiple of 8 deep.
  uint32_t has_vectors;
};

struct MergingParameters {
  const float* parts;
  float* out;
  int64_t count, size;
};

struct ExpansionParameters {
  Factor x, weights;
  Grouping grouping;
  /// Or null.
  const void* addend;
  void* out;
  uint32_t depth;
  float factor;
};

}  // namespace mlx_like::cuda::thin

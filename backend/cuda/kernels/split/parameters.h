// Float32 products on tensor cores. One kernel splits each element of both factors into three
// bfloat16 parts, whose sum is exact, and another multiplies the parts.
#pragma once

#include "mlx_like/base/numeric_types.h"

namespace mlx_like::cuda::split {

inline constexpr int kParts = 3;
/// A panel holds the parts of this many lines, for one step along k. The rest of a last panel is
/// zeros. A block's tile of the output is kLines square.
inline constexpr int kLines = 128;
inline constexpr int kStepDepth = 32;
/// A panel is indexed by part, vector along k, line and element, so that eight lines' vectors are
/// one of the 8 × 8 matrices that tensor cores read.
inline constexpr int kVectorElements = 8;
inline constexpr int kVectorBytes = 16;
inline constexpr int kStepVectors = kStepDepth / kVectorElements;
inline constexpr int kPanelRuns = kParts * kStepVectors;
inline constexpr int kRunBytes = kLines * kVectorBytes;
inline constexpr int kPanelBytes = kPanelRuns * kRunBytes;

inline constexpr int kSplittingThreads = kLines * kStepVectors;
inline constexpr int kProductThreads = 256;

/// Steps whose two panels a block has in its shared memory.
constexpr int stages_for(int compute_capability) { return compute_capability == 90 ? 4 : 3; }

/// The lines of a are its rows, and those of b its columns. Strides count elements.
struct Factor {
  const float* elements;
  int64_t matrix_stride, line_stride, k_stride;
  /// By matrix, panel and step.
  char* panels;
  /// One, if the whole batch shares it.
  uint32_t matrices;
  uint32_t lines, panel_count;
  uint32_t depth, steps;
  /// Whether the lines lie along k, and each starts on a vector.
  uint32_t has_vectors;
};

/// Of the output.
struct Tiling {
  uint32_t matrices, down, across;
  /// Those of one tile.
  uint32_t steps;
};

struct MatrixParameters {
  Tiling tiling;
  Factor a, b;
  float* out;
  int64_t out_matrix_stride, out_row_stride;
  /// Null, or what is added to the product: a bias with strides of zero, or `out` itself.
  const float* addend;
  int64_t addend_matrix_stride, addend_row_stride;
};

/// A convolution with strides of 1. The lines of a are the points of the padded input, over the
/// whole batch. Each tap is then a product with those same lines, from a fixed distance further on.
struct ConvolutionParameters {
  static constexpr int kAxes = 3;

  struct Axis {
    uint32_t input, output, padded, taps;
    int32_t padding;
    uint32_t dilation;
  };

  Tiling tiling;
  Axis axes[kAxes];
  const float* input;
  /// By step, part, vector along k, and line, so that a panel may start at any line.
  char* parts;
  /// Its matrices are the taps, its lines the output's channels, and k runs over the input's.
  Factor b;
  float* out;
  /// The first line of the launch, and how many panels' worth from there on have parts.
  uint32_t first_line, panel_count;
  uint32_t batch;
  /// Whether each point of the input starts on a vector.
  uint32_t has_vectors;
};

}  // namespace mlx_like::cuda::split

// What the host passes to our own kernels for a ProductStep. NVRTC compiles this header too.
#pragma once

#include "backend/cuda/kernels/common/parameters.h"

namespace mlx_like::cuda::projection {

/// A block of any_layout.cuh.
inline constexpr int kAnyRows = 64;
inline constexpr int kAnyColumns = 128;
inline constexpr int kAnyThreads = 128;

/// A block of dots.cuh makes a square of the output.
inline constexpr int kDotSide = 4;
inline constexpr int kDotThreads = 128;

/// A strip of strips.cuh has this many lines of weights, and meets up to this many rows.
inline constexpr int kStripLines = 16;
inline constexpr int kStripRows = 8;

inline constexpr int kGroupingThreads = 1024;
inline constexpr int kUnpackingThreads = 256;
inline constexpr int kMergingThreads = 128;

/// The most matrices that share x.
inline constexpr int kMaxMatrices = 4;

/// The fewest weights that fill whole words when packed, and whole vectors when not.
constexpr int least_chunk(int bits) { return bits % 4 == 0 ? 8 : bits % 2 == 0 ? 16 : 32; }

/// The weights that a lane of strips.cuh loads at once: about 16 bytes, with one scale.
constexpr int lane_chunk(int bits, int group_size) {
  return bits == 16 ? 8 : bits == 8 || group_size == 16 ? 16 : 32;
}

/// A block of strips.cuh.
struct StripShape {
  /// Each team has a product of its own, and so many warps.
  int teams = 1, warps = 0;
  /// Of a unit, and the units that a warp has on their way.
  int steps = 0, depth = 0;
  /// Whether k ends within a unit.
  bool is_ragged = false;
  /// The bytes that one copy of codes can take, as the lines are aligned.
  int grain = 16;
  /// Whether x is in shared memory, even if no prologue makes it there.
  bool copies_x = false;
  /// Whether a warp has the same unit of every strip, and so always the same part of x.
  bool keeps_unit = false;

  constexpr int threads() const { return teams * warps * kWarpSize; }

  bool operator==(const StripShape&) const = default;
};

/// A unit in shared memory.
struct UnitLayout {
  /// Of a line. Each has scales or biases in so many arrays.
  int code_bytes, scale_arrays, scale_bytes;
  bool is_ragged;

  constexpr int pitch() const { return code_bytes + 16; }
  /// The words that hold a line's scales, wherever those may start.
  constexpr int window() const { return scale_bytes + (is_ragged ? 4 : 0); }
  constexpr int bytes() const { return kStripLines * (pitch() + scale_arrays * window()); }
};

/// What a line of a tile has in shared memory for its scales, and again for its biases.
inline constexpr int kScaleRingBytes = 64;

/// A block of hopper/tiles.cuh has these besides the warps of its shape.
inline constexpr int kServingThreads = 128;

/// Of a tile of gathered rows.
inline constexpr int kMaxGatheredHeight = 128;

/// A block of hopper/tiles.cuh prepares tiles of gathered rows up to two ahead of its products.
inline constexpr int kTileSlots = 3;

/// How the weights of tiles are stored.
struct TileWeights {
  int bits, group_size;
  /// None, the scales, or those and the biases.
  int scale_arrays;
  bool along_k;
  /// Along k, so many of a line's scales are read at once. They are aligned, and within a stage.
  int scale_run = 1;

  bool operator==(const TileWeights&) const = default;
};

/// A block of tiles.cuh. A *line* is the weights of one column of an output.
struct TileShape {
  int warps;
  /// How many times 16 lines a warp has.
  int slabs;
  /// The rows of x, and how much of k a stage holds.
  int height, depth;
  int stages;
  TileWeights weights;
  /// For hopper/tiles.cuh: whether x comes by the copy engine, how many blocks share it then, and
  /// whether results leave through shared memory.
  bool is_mapped = false;
  int cluster = 1;
  bool has_outbox = false;

  constexpr int writing_threads() const { return has_outbox ? kServingThreads / 2 : 0; }
  constexpr int copying_threads() const { return kServingThreads - writing_threads(); }
  constexpr int lines() const { return 16 * slabs * warps; }
  /// The lines of a tile that lie along n are in spans, each within one group.
  constexpr int span() const {
    const int aligned = lines() & -lines();
    return aligned < weights.group_size ? aligned : weights.group_size;
  }
  /// An odd number of vectors, so that eight rows of a stage in turn start in different banks.
  /// Two vectors along k do as well, since half a warp reads only four lines of codes.
  constexpr int pitch() const {
    const int vectors = (weights.along_k ? depth : lines()) * weights.bits / 128;
    return 16 * (weights.along_k && vectors == 2 ? 2 : vectors | 1);
  }

  // Of one stage.
  constexpr int input_bytes() const { return 2 * height * depth; }
  constexpr int weight_bytes() const {
    if (weights.along_k) return lines() * pitch();
    return depth * (pitch() + 4 * weights.scale_arrays * lines() / span());
  }

  constexpr int outbox_bytes() const { return has_outbox ? 2 * height * lines() : 0; }
  constexpr int slot_rows() const {
    return height < kMaxGatheredHeight ? height : kMaxGatheredHeight;
  }

  /// After the stages come the outbox, two barriers for it and for each stage, the slots with each
  /// row's place in the output, and the rings.
  constexpr int shared_bytes() const {
    const int rings = weights.along_k ? weights.scale_arrays * lines() : 0;
    return stages * (input_bytes() + weight_bytes() + 16) + outbox_bytes() + 16 +
           kTileSlots * (4 * slot_rows() + 32) + rings * kScaleRingBytes;
  }

  bool operator==(const TileShape&) const = default;
};

/// Rows that share a matrix and a tile, as a range of `Parameters::order`.
struct RowGroup {
  int64_t matrix, first, count;
};

/// The weights of one projection, and its output.
struct Matrix {
  const void* codes;
  const void* scales;
  const void* biases;
  void* out;
  int64_t n;
  int64_t matrix_stride, n_stride, k_stride;
  /// The blocks along n that it and the matrices before it take.
  uint64_t end;
};

/// As mlx_like::ProductRun, for products that share x.
struct Parameters {
  const void* x;
  const int64_t* selector;
  int64_t m, k;
  int64_t batch, repeats, matrices;
  Matrix weights[kMaxMatrices] = {};

  /// If rows are grouped: the output's rows, sorted by matrix.
  int64_t* order = nullptr;
  RowGroup* groups = nullptr;
  /// How many tiles of those the blocks have claimed after their first. Null if none claim any.
  uint32_t* claims = nullptr;
  uint32_t group_height = 0;
  /// Whether the weights may be loaded before the wait.
  uint32_t is_settled = 0;
  /// Tiles along m and along n, and how many along m run side by side.
  uint32_t row_tiles = 0, column_tiles = 0, band = 0;
  /// If blocks share out k, each leaves float32 sums, so many elements after the last one's.
  uint32_t split_depth = 0, splits = 1;
  int64_t split_stride = 0;
  const float* partial = nullptr;
};

/// The parameter of a kernel that has programs of its own around the product.
template <class Prologue, class Epilogue>
struct WithNeighbours : Parameters {
  typename Prologue::Variant::Parameters prologue;
  typename Epilogue::Variant::Parameters epilogue;
};

/// Unpacks `lines` × `length` weights, of which a line starts every `stride`.
struct UnpackingParameters {
  Matrix from;
  void* to;
  int64_t first, lines, length, stride;
};

}  // namespace mlx_like::cuda::projection

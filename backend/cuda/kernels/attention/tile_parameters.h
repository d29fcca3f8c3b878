// What the host passes to the kernels that attend by tiles. NVRTC compiles this header too.
#pragma once

#include "backend/cuda/kernels/attention/parameters.h"
#include "backend/cuda/kernels/hopper/tensor_map.h"

namespace mlx_like::cuda {

/// What a kernel computes. A block owns a tile of queries and sweeps the keys, but for the last,
/// where it is the other way round.
enum class TilePass : uint8_t { result, query_gradients, key_gradients };

/// A mask, reduced to a few flags for each cell of it, and to a bit for each element.
struct MaskSummary {
  static constexpr int kCellRows = 32;
  static constexpr int kCellKeys = 64;
  static constexpr int kWordKeys = 16;
  /// Of a block that summarises one row of cells.
  static constexpr int kMostWarps = 16;

  /// The cell counts for some query.
  static constexpr uint32_t kSeen = 1;
  /// It hides some keys, and the words say which.
  static constexpr uint32_t kCut = 2;
  /// It adds to some scores, so the mask itself must be read.
  static constexpr uint32_t kBiased = 4;
  static constexpr uint32_t kAllFlags = kSeen | kCut | kBiased;

  /// By sequence, word and row. A bit is set if its key is seen.
  uint16_t* words;
  /// By sequence, row of cells and cell.
  uint8_t* cells;
  /// One where the mask is broadcast. A sequence is one head of one example.
  int32_t examples, heads, rows;
  /// The cells of a sequence.
  int32_t down, across;
};

struct MaskSummaryParameters {
  AttentionParameters attention;
  MaskSummary summary;
};

/// Queries and the result's cotangents, or keys and values.
template <class Rows>
struct Paired {
  Rows features, values;
};

/// What the kernel for the queries' cotangents leaves to the one for the keys' and the values'.
struct QuerySummary {
  /// The total, as the peak of scores whose weights add up to 1.
  float peak;
  /// The product of the result and its cotangent.
  float mean;
  /// What makes them do so where a mask is so large that the total has lost its low digits.
  float correction;
};

struct TileParameters {
  AttentionParameters attention;
  /// A kernel for the result also does without.
  MaskSummary mask;
  Paired<HeadRows> own, swept;
  /// The tiles that blocks own, and the sequences of which they take all before any others.
  int32_t tiles, sequences_at_a_time;

  // The rest is for gradients.
  HeadRows result;
  /// As the totals lie.
  QuerySummary* summaries;
  /// Of the operands that the blocks own.
  Paired<HeadRows> cotangents;
};

/// For compute capability 9.0, where a block takes one tile after another.
struct GroupTileParameters {
  Paired<TensorMap> own, swept;
  TileParameters tiles;
  /// Counts from 0 the tiles that are not a block's first. Null if there are none.
  uint32_t* taken;
};

/// Float32 rows, and their bfloat16 parts by part, example, head and position.
struct SplitRows {
  HeadRows rows;
  void* parts;
  int32_t heads, count, width;
  uint32_t blocks;
};

struct SplitRowsParameters {
  static constexpr int kThreads = 256;

  /// The queries, keys and values, which take the blocks in turn.
  SplitRows operands[3];
  int64_t batch;
};

}  // namespace mlx_like::cuda

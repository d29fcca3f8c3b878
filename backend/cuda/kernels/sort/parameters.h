// What the host passes to the kernels of a sort or a search. NVRTC compiles this header too.
#pragma once

#include "backend/cuda/kernels/common/parameters.h"

namespace mlx_like::cuda {

/// The longest row that is sorted by comparing its elements.
inline constexpr int kMaxShortRow = 1024;
inline constexpr int kShortRowThreads = 256;
/// The elements that a thread of a sorting network holds.
inline constexpr int kNetworkItems = kMaxShortRow / kShortRowThreads;
/// The elements whose places a warp finds by counting.
inline constexpr int kCountedPerWarp = 4;

// A radix sort takes one byte of the keys in each pass, and a block takes a tile of a row.

inline constexpr int kDigits = 256;
inline constexpr int kRadixThreads = 512;
inline constexpr int kRadixWarps = kRadixThreads / kWarpSize;

/// The most elements of this size that a thread holds.
constexpr int max_radix_items(int element_size) { return element_size <= 4 ? 16 : 8; }

/// Room for each warp's counts, a tile's values, and their positions.
constexpr int radix_shared_bytes(int element_size, bool with_positions) {
  return kRadixWarps * kDigits * 4 +
         max_radix_items(element_size) * kRadixThreads * (element_size + (with_positions ? 4 : 0));
}

/// Rows of 16-bit values may be sorted by a tally, of which each block keeps a part.
inline constexpr int kTallyBlocks = 4;
inline constexpr int kTalliedKeys = (1 << 16) / kTallyBlocks;
inline constexpr int kTallyThreads = 1024;

struct RowSortParameters {
  const void* from;
  // Either result may be null.
  void* values;
  uint32_t* positions;
  int64_t rows;
  int64_t length;
};

/// The most sorted tiles that one merge takes.
inline constexpr int kMaxMergedTiles = 16;

/// For the two kernels that sort the tiles of each row, and then merge them.
struct MergeParameters {
  RowSortParameters all;
  // For each row and tile. The last tile is filled up with the highest key.
  void* tile_keys;
  uint32_t* tile_positions;
  /// A power of two.
  int32_t tile;
  int32_t tiles_per_row;
};

struct HistogramParameters {
  const void* from;
  /// Zeros, for each row, pass and digit.
  uint64_t* histograms;
  int64_t length;
  /// The elements that one block counts.
  uint32_t span;
  uint32_t spans_per_row;
  int64_t passes;
};

struct RadixPassParameters {
  const void* from;
  /// Null if no later pass or result needs the values.
  void* to;
  /// If null, the elements' own.
  const uint32_t* positions_from;
  uint32_t* positions_to;
  const uint64_t* histograms;
  /// Zeros before the first pass: one for each pass, and one for each tile and digit.
  uint64_t* tickets;
  uint64_t* links;
  int64_t length;
  int64_t pass;
  uint32_t tiles_per_row;
  /// Of each thread.
  int32_t items;
};

/// The most elements that a selection takes from a row. It is at most half of any tile.
inline constexpr int kMaxChosen = 2048;

/// One round of a selection, in which each tile gives its `count` first or last elements.
struct SelectParameters {
  const void* from;
  /// If null, the elements' own.
  const uint32_t* positions_from;
  // Either result may be null. A pitch is the distance between its rows.
  void* values;
  uint32_t* positions;
  int64_t values_pitch;
  int64_t positions_pitch;
  int64_t length;
  uint32_t tiles_per_row;
  int16_t count;
  int16_t takes_last;
};

inline constexpr int kOthersThreads = 256;
inline constexpr int kOthersTile = 8 * kOthersThreads;

/// For listing the elements that a selection has left. `to` has the pitch of `from`.
struct OthersParameters {
  const void* from;
  void* to;
  const uint32_t* chosen;
  int64_t chosen_pitch;
  int64_t length;
  uint32_t tiles_per_row;
  int32_t count;
};

inline constexpr int kSearchThreads = 256;

/// The threads that share a value. With few values, the time goes in waiting for each probe.
constexpr int search_lanes(int64_t values) { return values <= 1024 ? kWarpSize : 1; }

struct SearchParameters {
  const void* rows;
  const void* values;
  uint32_t* places;
  int64_t length;
  int64_t count;
  int64_t values_per_row;
};

}  // namespace mlx_like::cuda

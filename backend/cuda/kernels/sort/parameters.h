// What the host passes to the kernels of a sort or a search. NVRTC compiles this header too.
#pragma once

#include "backend/cuda/kernels/common/parameters.h"

namespace mlx_like::cuda {

/// The longest row that is sorted with a thread for each element.
inline constexpr int kMaxNetworkRow = 1024;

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

/// For rows that fit in a block. `to` receives either values or positions.
struct RowSortParameters {
  const void* from;
  void* to;
  int64_t rows;
  int64_t length;
};

struct HistogramParameters {
  const void* from;
  /// Zeros, for each row, pass and digit.
  uint64_t* histograms;
  int64_t length;
  /// The elements that one block counts.
  uint32_t span;
  uint32_t spans_per_row;
};

struct RadixPassParameters {
  const void* from;
  /// Null if no later pass or result needs the values.
  void* to;
  /// Null in the first pass.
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

// What the host passes to the kernels of a scan. NVRTC compiles this header too.
#pragma once

#include "backend/cuda/kernels/common/parameters.h"

namespace mlx_like::cuda {

inline constexpr int kScanThreads = 256;

/// The elements of this size that a thread of a row scan reads at once.
constexpr int scan_vector_width(int element_size) {
  return element_size <= 2 ? 8 : 16 / element_size;
}

/// A tile is the part of a row, or the whole rows, that one block scans.
struct RowScanParameters {
  const void* from;
  void* to;
  /// If a row has several tiles: zeros, for a ticket counter and then kLinkWords for each tile.
  uint64_t* chain;
  int64_t rows;
  int64_t length;
  uint32_t tiles_per_row;
  /// A power of two: the threads of a block that share a row.
  uint32_t group;
};

inline constexpr int kLinkWords = 4;

/// The consecutive rows that a thread of a column scan takes at once.
inline constexpr int kColumnItems = 8;

/// Threads along x take columns. Blocks along y take spans of them, and then need two launches.
struct ColumnScanParameters {
  /// These two point to the row at which the scan starts.
  const void* from;
  void* to;
  /// One for each span and column.
  void* totals;
  /// Of all the matrices, and of one.
  int64_t columns;
  int64_t inner;
  int64_t length;
  int64_t span;
  /// From a row to the next that is scanned.
  int64_t step;
};

}  // namespace mlx_like::cuda

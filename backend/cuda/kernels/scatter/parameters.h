// What the host passes to the kernels of a scatter. NVRTC compiles this header too.
#pragma once

#include "backend/cuda/kernels/common/parameters.h"

namespace mlx_like::cuda {

inline constexpr int kScatterThreads = 256;

/// A subtotal combines 2⁵ consecutive entries of the level below. Level 0 is the sorted updates.
inline constexpr int kSubtotalBits = 5;

/// The most updates among which a block looks for the first of each row.
inline constexpr int kMaxScatterSpan = 16 * kScatterThreads;

/// The rows that a thread of `narrow_rows` takes.
inline constexpr int kNarrowedItems = 4;

struct NarrowParameters {
  const int64_t* from;
  uint32_t* to;
  int64_t count;
};

struct ScatterParameters {
  SignalParameters signal;
  void* target;
  const void* updates;
  /// The updates' rows, sorted.
  const void* rows;
  /// Which update goes with each of those. If null, the updates are sorted too.
  const uint32_t* positions;
  /// Those of each level from 1 on, in the type in which arithmetic happens.
  void* subtotals;
  int64_t count;
  /// In the groups of columns that a thread takes.
  int64_t width;
  /// The highest level of subtotals, which `add_up` makes and `scatter` may use.
  int32_t level;
  /// The updates that a block of `scatter` looks through.
  int32_t span;
};

struct FewRowsParameters {
  void* target;
  const void* updates;
  const int64_t* rows;
  /// The width counts elements.
  uint32_t count, width;
};

/// For an assignment without a sort.
struct OwnerParameters {
  void* target;
  const void* updates;
  const int64_t* rows;
  /// For each row of the target that has updates, the position of one.
  uint32_t* owners;
  int64_t count;
  /// As in ScatterParameters.
  int64_t width;
  /// Whether `owners` has been written.
  int64_t is_claimed;
};

}  // namespace mlx_like::cuda

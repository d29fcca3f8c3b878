// What the host passes to the attention kernels. NVRTC compiles this header too.
#pragma once

#include "backend/cuda/kernels/common/parameters.h"

namespace mlx_like::cuda {

/// An array whose rows are numbered by example, head and position. Strides count elements.
struct HeadRows {
  template <class T>
  const T* at(int example, int head, int position) const {
    return static_cast<const T*>(data) + example * example_stride + head * head_stride +
           position * stride;
  }

  const void* data;
  int64_t example_stride, head_stride, stride;
};

struct AttentionParameters {
  HeadRows queries, keys, values, mask;
  int64_t mask_key_stride;
  const void* sinks;
  int64_t sink_stride;
  void* result;
  /// Null if they are not kept.
  float* totals;
  int32_t batch, heads, key_heads, length, key_count;
  /// Query i sees the keys from i + first_seen to i + last_seen.
  int32_t first_seen, last_seen;
  float scale;
};

/// A partial result is a row of sums, then their peak and their total, and then padding.
inline constexpr int kPartialExtras = 4;

/// The features that one warp decodes of halves.
inline constexpr int kSliceWidth = 128;

/// The vectors of shared memory that such a slice takes, if it has so many: a power of two.
constexpr int stage_pitch(int vectors) {
  int pitch = 1;
  while (pitch < vectors) pitch *= 2;
  return pitch;
}

/// The columns that one block merges of a row's parts, and its warps.
inline constexpr int kMergedColumns = 4 * kWarpSize;
inline constexpr int kMergingWarps = 8;

/// What packed keys or values have beside their codes.
struct GroupRows {
  HeadRows scales, biases;
};

struct DecodeParameters {
  AttentionParameters attention;
  GroupRows key_groups, value_groups;
  /// For each row of the result, each sharer's partial result. Null if they are one cluster.
  float* partials;
  /// A key head has a row for each query of each head in its group. A block takes some of the rows,
  /// and shares their keys with others. Blocks count through these three, and then the examples.
  Axis sharers, row_blocks, key_heads;
  Axis group;
  /// Where a cluster's results arrive in a block's shared memory, counted in floats.
  int64_t inbox;
};

}  // namespace mlx_like::cuda

// What the host passes to the attention kernels. NVRTC compiles this header too.
#pragma once

#include "mlx_like/base/numeric_types.h"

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

struct DecodeParameters {
  AttentionParameters attention;
  /// With several parts: a partial result for each row of the result and each part.
  float* partials;
  /// The clusters that share the keys of one key head.
  int32_t parts;
  /// A key head has a row for each query of each of its heads, and a block takes some of them.
  int32_t row_blocks;
};

}  // namespace mlx_like::cuda

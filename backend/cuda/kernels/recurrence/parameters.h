// What the host passes to the kernels of linear attention. NVRTC compiles this header too.
#pragma once

#include "mlx_like/base/numeric_types.h"

namespace mlx_like::cuda {

/// An array whose rows are numbered by example, token and head. Strides count elements.
struct TokenRows {
  /// The first token's.
  template <class T>
  T* at(int64_t example, int head) const {
    return static_cast<T*>(data) + example * example_stride + head * head_stride;
  }

  void* data;
  int64_t example_stride, stride, head_stride;
};

struct RecurrenceParameters {
  TokenRows queries, keys, values, decays, rates;
  const float* state;
  /// For the gradients, these two are cotangents.
  TokenRows result;
  float* last_state;
  int64_t length;
  int32_t heads, heads_per_key_head;
};

/// The tokens that tensor cores take at once.
inline constexpr int kChunkLength = 32;

/// What a chunk of one head does, whatever the state that enters it. Matrices are lower triangular,
/// with a row for each later token and a column for each earlier one.
struct ChunkFactors {
  /// From the values, less what the entering state recalls, to the updates.
  bfloat16_t to_updates[kChunkLength * kChunkLength];
  /// From the updates to the results. If the rule does not correct, the values stand for them.
  bfloat16_t to_results[kChunkLength * kChunkLength];
  /// What is left of the entering state at each token.
  float from_start[kChunkLength];
  /// What is left of each token's update at the end.
  float to_end[kChunkLength];
};

/// The shared memory for a chunk's queries, keys and factors, and so many of its values' columns.
/// Each row is followed by 16 bytes more.
constexpr uint32_t chunk_stage_bytes(int key_width, int columns) {
  return kChunkLength * (2 * (2 * key_width + columns + 2 * kChunkLength) + 5 * 16 + 2 * 4);
}

struct ChunkParameters {
  RecurrenceParameters recurrence;
  /// By example, head and chunk.
  ChunkFactors* factors;
  int64_t batch, chunks;
};

/// The gradients keep a state for each span of tokens, and within one span for each stage.
inline constexpr int kStagesPerSpan = 8;

struct RecurrenceGradientsParameters {
  RecurrenceParameters recurrence;
  TokenRows of_queries, of_keys, of_values, of_decays, of_rates;
  float* of_state;
  /// As the values' cotangent lies. They lack their rates until the rows have gone backwards.
  TokenRows updates;
  float* kept_states;
};

}  // namespace mlx_like::cuda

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
  /// Whether the state may be loaded before the kernels ahead have ended.
  int64_t is_state_settled = 0;
};

struct RecurrenceCotangents {
  TokenRows queries, keys, values, decays, rates;
  float* state;
};

/// The tokens that tensor cores take at once.
inline constexpr int kChunkLength = 32;

/// What a chunk of one head does, whatever the state that enters it. Matrices are lower triangular,
/// with a row for each later token and a column for each earlier one.
struct ChunkFactors {
  /// From the updates that the entering state alone would give, to the real ones. It has two parts:
  /// the nearest values, and the rests that their rounding has lost.
  bfloat16_t to_updates[2][kChunkLength * kChunkLength];
  /// From the updates to the results.
  bfloat16_t to_results[kChunkLength * kChunkLength];
  /// What is left of the entering state at each token.
  float from_start[kChunkLength];
  /// What is left of each token's update at the end.
  float to_end[kChunkLength];
  float rates[kChunkLength];
};

/// The shared memory for a chunk's queries, keys and factors, and so many of its values' columns.
/// Each row is followed by 16 bytes more.
constexpr uint32_t chunk_stage_bytes(int key_width, int columns) {
  return kChunkLength * (2 * (2 * key_width + columns + 3 * kChunkLength) + 6 * 16 + 3 * 4);
}

struct ChunkParameters {
  RecurrenceParameters recurrence;
  /// By example, head and chunk.
  ChunkFactors* factors;
  int64_t batch, chunks;
};

/// 16 × 16 elements of a state in bfloat16, as the lanes of a warp hold a product's first factor.
struct StatePart {
  uint32_t pairs[32][4];
};

struct ChunkGradientsParameters {
  ChunkParameters chunked;
  RecurrenceCotangents of;
  /// In bfloat16: the nearest values, and if the rule corrects, their rests.
  TokenRows updates[2], of_updates[2];
  /// By example, head and chunk: the state that enters, and the cotangent of the one that leaves.
  StatePart *states, *of_states;
};

inline constexpr int kChunkGradientsWarps = 4;

/// The shared memory of a block that finds a chunk's gradients.
constexpr uint32_t chunk_gradients_bytes(int key_width, int value_width) {
  const int halves = 2 * (key_width + 8) + 5 * (value_width + 8) + 4 * (kChunkLength + 8);
  const int floats = 5 * (kChunkLength + 4) + 4 + 3 * kChunkGradientsWarps;
  return kChunkLength * (2 * halves + 4 * floats) + 4 * kChunkGradientsWarps;
}

/// Token by token, the gradients keep a state for each span of tokens, and within one span for each
/// stage.
inline constexpr int kStagesPerSpan = 8;

struct RecurrenceGradientsParameters {
  RecurrenceParameters recurrence;
  /// Those of the decays and rates are terms, one for each column or row of the state.
  RecurrenceCotangents of;
  /// As the values' cotangent lies. They lack their rates until the rows have gone backwards.
  TokenRows updates;
  float* kept_states;
};

struct RowSumsParameters {
  const float* terms;
  float* sums;
  int64_t rows, width;
};

}  // namespace mlx_like::cuda

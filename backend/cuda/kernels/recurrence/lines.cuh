// A state in registers. Its lines are its rows, or its columns. Form::kLanes neighbouring threads
// share Form::kLines lines, and Form::kBlocks blocks share a state.
#pragma once

#include "backend/cuda/kernels/common/warp_products.cuh"
#include "backend/cuda/kernels/recurrence/parameters.h"

namespace mlx_like::cuda::recurrence {

/// Where this thread's part of a state is.
template <class Form>
struct Place {
  /// The length of a line with its padding, and the lines of a block.
  static constexpr int kPadded = Form::kLanes * Form::kOwn;
  static constexpr int kBlockLines = Form::kThreads / Form::kLanes * Form::kLines;

  __forceinline__ explicit Place(const RecurrenceParameters& p)
      : sequence(blockIdx.x / Form::kBlocks),
        example(sequence / p.heads),
        head(sequence % p.heads),
        key_head(head / p.heads_per_key_head),
        block_line(blockIdx.x % Form::kBlocks * kBlockLines) {}

  /// Its i-th line, counted from the block's first, and its j-th element of a line.
  static int line(int i) { return threadIdx.x / Form::kLanes * Form::kLines + i; }
  static int element(int j) {
    return (j / 4 * Form::kLanes + threadIdx.x % Form::kLanes) * 4 + j % 4;
  }

  int64_t state_offset() const { return int64_t{sequence} * Form::kValueWidth * Form::kKeyWidth; }

  const uint32_t sequence, example, head, key_head;
  const int block_line;
};

/// This thread's elements of a padded vector in shared memory.
template <class Form>
struct Part {
  __forceinline__ explicit Part(const float* vector) {
#pragma unroll
    for (int j = 0; j < Form::kOwn; j += 4) {
      const float4 four = *reinterpret_cast<const float4*>(vector + Place<Form>::element(j));
      memcpy(own + j, &four, sizeof(four));
    }
  }

  float own[Form::kOwn];
};

template <class Form>
struct Lines {
  template <class Visit>
  static __forceinline__ void for_each(const Visit& visit) {
#pragma unroll
    for (int i = 0; i < Form::kLines; ++i) {
#pragma unroll
      for (int j = 0; j < Form::kOwn; ++j) visit(i, j);
    }
  }

  /// This thread's share of a line's product with a vector.
  __forceinline__ float dot(int i, const float (&vector)[Form::kOwn]) const {
    float sums[2] = {own[i][0] * vector[0], own[i][1] * vector[1]};
#pragma unroll
    for (int j = 2; j < Form::kOwn; ++j) sums[j % 2] = fmaf(own[i][j], vector[j], sums[j % 2]);
    return sums[0] + sums[1];
  }

  __forceinline__ void add(int i, float factor, const Part<Form>& vector) {
#pragma unroll
    for (int j = 0; j < Form::kOwn; ++j) own[i][j] = fmaf(factor, vector.own[j], own[i][j]);
  }

  alignas(16) float own[Form::kLines][Form::kOwn];
};

/// Adds each of the shares up over kLanes threads, and one of them calls `use(index, sum)`. Each
/// round halves what a thread holds, so this takes about one shuffle a sum.
template <int kLanes, int kCount, class Use>
__forceinline__ void add_up(const float (&shares)[kCount], const Use& use, int first = 0) {
  if constexpr (kLanes == 1) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) use(first + i, shares[i]);
  } else if constexpr (kCount == 1) {
    const float sum = warp::sum_across<1, kLanes>(shares[0]);
    if (threadIdx.x % kLanes == 0) use(first, sum);
  } else {
    constexpr int kHalf = kCount / 2;
    const bool is_upper = (threadIdx.x & kLanes / 2) != 0;
    float kept[kHalf];
#pragma unroll
    for (int i = 0; i < kHalf; ++i) {
      const float given = is_upper ? shares[i] : shares[kHalf + i];
      kept[i] = (is_upper ? shares[kHalf + i] : shares[i]) +
                __shfl_xor_sync(warp::kAllLanes, given, kLanes / 2);
    }
    add_up<kLanes / 2>(kept, use, is_upper ? first + kHalf : first);
  }
}

/// A thread's shares of one sum for each token of a stage and each of its lines.
template <class Form>
struct Sums {
  float& operator()(int token, int i) { return shares[token * Form::kLines + i]; }

  /// Calls `use(token, line, sum)` for the first `tokens` tokens and `lines` lines of the block.
  template <class Use>
  __forceinline__ void finish(int tokens, int lines, const Use& use) const {
    add_up<Form::kLanes>(shares, [&](int index, float sum) {
      const int token = index / Form::kLines;
      const int line = Place<Form>::line(index % Form::kLines);
      if (token < tokens && line < lines) use(token, line, sum);
    });
  }

  float shares[Form::kTokens * Form::kLines];
};

}  // namespace mlx_like::cuda::recurrence

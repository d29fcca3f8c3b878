// Brings the operands of Form::kTokens tokens, a stage, into shared memory as floats. The next
// stage's loads are under way while the block works.
#pragma once

#include "backend/cuda/kernels/recurrence/parameters.h"

namespace mlx_like::cuda::recurrence {

/// Up to kWidth elements of each token. Those that do not exist read as kFiller.
template <class Form, class T, int kWidth, int kFiller = 0>
class Feed {
 public:
  static constexpr int kSize = Form::kTokens * kWidth;
  struct alignas(16) Memory {
    float values[kSize];
  };

  __forceinline__ Feed(Memory& memory, const T* data, int64_t stride, int width = kWidth)
      : staged_(memory.values), data_(data), stride_(stride), width_(width) {}

  __forceinline__ void fetch(int64_t first, int count) {
    const T* const from = data_ + first * stride_;
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      const int token = place(i) / kWidth;
      const int element = place(i) % kWidth;
      held_[i] = static_cast<float>(kFiller);
      if (token < count && element < width_) held_[i] = from[token * stride_ + element];
    }
  }

  __forceinline__ void put() const {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (kSize % Form::kThreads == 0 || place(i) < kSize) staged_[place(i)] = held_[i];
    }
  }

  /// The token is numbered within the stage.
  const float* operator[](int token) const { return staged_ + token * kWidth; }

 private:
  static constexpr int kHeld = (kSize + Form::kThreads - 1) / Form::kThreads;
  static uint32_t place(int i) { return i * Form::kThreads + threadIdx.x; }

  float* const staged_;
  const T* const data_;
  const int64_t stride_;
  const int width_;
  T held_[kHeld];
};

/// Calls `work(first, count)` for each stage of the tokens from `begin` up to `end`.
template <class Form, bool kBackwards, class Work, class... Feeds>
__forceinline__ void for_each_stage(int64_t begin, int64_t end, const Work& work, Feeds&... feeds) {
  constexpr int kTokens = Form::kTokens;
  const auto count_from = [&](int64_t first) {
    return end - first < kTokens ? static_cast<int>(end - first) : kTokens;
  };
  int64_t first = kBackwards ? begin + (end - begin - 1) / kTokens * kTokens : begin;
  (feeds.fetch(first, count_from(first)), ...);
#pragma unroll 1
  for (bool has_more = true; has_more;) {
    __syncthreads();
    (feeds.put(), ...);
    __syncthreads();
    const int64_t next = kBackwards ? first - kTokens : first + kTokens;
    has_more = kBackwards ? next >= begin : next < end;
    if (has_more) (feeds.fetch(next, count_from(next)), ...);
    work(first, count_from(first));
    first = next;
  }
}

}  // namespace mlx_like::cuda::recurrence

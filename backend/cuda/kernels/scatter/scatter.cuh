// Applies sorted updates. Threads along y take one update each, and along x its columns. Only the
// thread with a row's first update works, and it combines all of that row's in order.
#pragma once

#include "backend/cuda/kernels/common/signal.cuh"
#include "backend/cuda/kernels/scatter/parameters.h"
#include "mlx_like/base/scalar_reductions.h"

namespace mlx_like::cuda {

struct Replace;

/// One past the last update of the row whose first is `first`, in steps that double and then halve.
__forceinline__ int64_t end_of_run(const ScatterParameters& p, int64_t first, int64_t row) {
  const auto in_run = [&](int64_t i) { return i < p.count && p.sorted[i].row == row; };
  int64_t last = first;
  int64_t step = 1;
  for (; in_run(last + step); step *= 2) last += step;
  for (step /= 2; step > 0; step /= 2) {
    if (in_run(last + step)) last += step;
  }
  return last + 1;
}

template <class Combine, class T>
__forceinline__ T combine_run(const ScatterParameters& p, const T* column, int64_t first,
                              int64_t end, T initial) {
  const auto update = [&](int64_t i) { return column[p.sorted[i].position * p.width]; };
  if constexpr (scalar::kSame<Combine, Replace>) {
    return update(end - 1);
  } else {
    // Only the arithmetic must be in order, so a long run loads a batch at a time.
    constexpr int kBatch = 16;
    auto result = scalar::widen(initial);
    int64_t i = first;
#pragma unroll 1
    for (; i + kBatch <= end; i += kBatch) {
      T batch[kBatch];
#pragma unroll
      for (int n = 0; n < kBatch; ++n) batch[n] = update(i + n);
#pragma unroll
      for (const T value : batch) result = Combine::combine(result, scalar::widen(value));
    }
#pragma unroll 1
    for (; i < end; ++i) result = Combine::combine(result, scalar::widen(update(i)));
    return result;
  }
}

template <class Combine, class T>
__forceinline__ void scatter(const ScatterParameters& p) {
  const int64_t first = int64_t{blockIdx.x} * blockDim.y + threadIdx.y;
  if (first >= p.count) return;
  const int64_t row = p.sorted[first].row;
  if (first > 0 && p.sorted[first - 1].row == row) return;
  const int64_t end = end_of_run(p, first, row);
  T* const target = static_cast<T*>(p.target) + row * p.width;
#pragma unroll 1
  for (int64_t column = blockIdx.y * blockDim.x + threadIdx.x; column < p.width;
       column += gridDim.y * blockDim.x) {
    const T* const updates = static_cast<const T*>(p.updates) + column;
    target[column] = combine_run<Combine>(p, updates, first, end, target[column]);
  }
}

}  // namespace mlx_like::cuda

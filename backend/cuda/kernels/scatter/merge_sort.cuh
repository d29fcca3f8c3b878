// A merge sort of a scatter's updates. No two are equal, so each finds its place in a merge alone:
// it is the number of smaller ones in the two runs.
#pragma once

#include "backend/cuda/kernels/scatter/parameters.h"

namespace mlx_like::cuda {

/// Where `update`, which is `runs[i]`, goes when neighbouring runs of length `run` merge.
template <class Index>
__forceinline__ Index merged_place(const Update* runs, Index count, Index run, Index i,
                                   Update update) {
  const Index other = (i & -run) ^ run;
  // Positions rise from run to run, so the earlier run wins a tie.
  const int64_t limit = other < i ? update.row + 1 : update.row;
  Index smaller = 0;
  for (Index step = run; step > 0; step /= 2) {
    const Index tried = smaller + step;
    if (tried <= run && other + tried <= count && runs[other + tried - 1].row < limit) {
      smaller = tried;
    }
  }
  return (i & ~run) + smaller;
}

/// Each block of kSortedRun threads sorts as many updates.
__forceinline__ void sort_runs(const int64_t* rows, Update* to, int64_t count) {
  __shared__ Update updates[kSortedRun];
  const int64_t start = int64_t{blockIdx.x} * kSortedRun;
  const int own = count - start < kSortedRun ? static_cast<int>(count - start) : kSortedRun;
  int place = static_cast<int>(threadIdx.x);
  const bool live = place < own;
  const Update update{live ? rows[start + place] : 0, start + place};
  for (int run = 1; run < own; run *= 2) {
    if (live) updates[place] = update;
    __syncthreads();
    if (live) place = merged_place(updates, own, run, place, update);
    __syncthreads();
  }
  if (live) to[start + place] = update;
}

/// Merges sorted runs in pairs, with a thread for each update. `run` is a power of two.
__forceinline__ void merge_runs(const Update* from, Update* to, int64_t count, int64_t run) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i >= count) return;
  const Update update = from[i];
  to[merged_place(from, count, run, i, update)] = update;
}

}  // namespace mlx_like::cuda

// An assignment needs no sort. A table gives each row of the target to its last update.
#pragma once

#include "backend/cuda/kernels/scatter/columns.cuh"

namespace mlx_like::cuda {

/// It runs twice. The first time any of a row's updates may win, so the table needs no clearing,
/// and the second time only later ones need an atomic.
__forceinline__ void claim_rows(const OwnerParameters& p) {
  const int64_t i = int64_t{blockIdx.x} * kScatterThreads + threadIdx.x;
  if (i >= p.count) return;
  uint32_t* owner = p.owners + p.rows[i];
  if (p.is_claimed == 0) {
    *owner = static_cast<uint32_t>(i);
  } else if (*owner < i) {
    atomicMax(owner, static_cast<uint32_t>(i));
  }
}

/// Threads along y take an update each.
template <class T, int N>
__forceinline__ void assign_owned(const OwnerParameters& p) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.y + threadIdx.y;
  if (i >= p.count) return;
  const int64_t row = p.rows[i];
  if (p.owners[row] != i) return;
  for_each_column(p.width, [&](int64_t column) {
    static_cast<Columns<T, N>*>(p.target)[row * p.width + column] =
        static_cast<const Columns<T, N>*>(p.updates)[i * p.width + column];
  });
}

}  // namespace mlx_like::cuda

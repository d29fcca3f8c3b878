// A binary search in sorted rows, with a thread for each value.
#pragma once

#include "backend/cuda/kernels/sort_parameters.h"
#include "mlx_like/base/scalar_sort_keys.h"

namespace mlx_like::cuda {

template <class T, bool kPassesEquals>
__forceinline__ void search(const SearchParameters& p) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i >= p.count) return;
  const T* row = static_cast<const T*>(p.rows) + i / p.values_per_row * p.length;
  const auto wanted = scalar::sort_key(static_cast<const T*>(p.values)[i]);
  uint32_t first = 0;
  for (auto last = static_cast<uint32_t>(p.length); first < last;) {
    const uint32_t middle = first + (last - first) / 2;
    const auto key = scalar::sort_key(row[middle]);
    if (kPassesEquals ? key <= wanted : key < wanted) {
      first = middle + 1;
    } else {
      last = middle;
    }
  }
  p.places[i] = first;
}

}  // namespace mlx_like::cuda

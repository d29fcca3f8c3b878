// A search in sorted rows, with a thread or a warp for each value.
#pragma once

#include "backend/cuda/kernels/common/cooperation.cuh"
#include "backend/cuda/kernels/sort/parameters.h"
#include "mlx_like/base/scalar_sort_keys.h"

namespace mlx_like::cuda {

/// In each round the lanes probe an element each, which leaves one of kLanes + 1 parts.
template <class T, bool kPassesEquals, int kLanes>
__forceinline__ void search_with(const SearchParameters& p) {
  const int64_t i = (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) / kLanes;
  if (i >= p.count) return;
  const uint32_t lane = threadIdx.x % kLanes;
  const T* row = static_cast<const T*>(p.rows) + i / p.values_per_row * p.length;
  const auto wanted = scalar::sort_key(static_cast<const T*>(p.values)[i]);
  uint32_t first = 0;
  for (auto left = static_cast<uint32_t>(p.length); left > 0;) {
    const uint32_t part = left / (kLanes + 1);
    const uint32_t probe = lane * (part + 1) + part;
    bool passes = false;
    if (probe < left) {
      const auto key = scalar::sort_key(row[first + probe]);
      passes = kPassesEquals ? key <= wanted : key < wanted;
    }
    const uint32_t parts = kLanes == 1 ? passes : __popc(__ballot_sync(kWholeWarp, passes));
    first += parts * (part + 1);
    left -= parts * (part + 1);
    if (left > part) left = part;
  }
  if (lane == 0) p.places[i] = first;
}

template <class T, bool kPassesEquals>
__forceinline__ void search(const SearchParameters& p) {
  if (search_lanes(p.count) == 1) {
    search_with<T, kPassesEquals, 1>(p);
  } else {
    search_with<T, kPassesEquals, kWarpSize>(p);
  }
}

}  // namespace mlx_like::cuda

// A scan of any axis but the last. Neighbouring threads take neighbouring columns.
#pragma once

#include "backend/cuda/kernels/scan/parameters.h"
#include "mlx_like/base/scalar_scans.h"

namespace mlx_like::cuda {

/// One block's span of a column, which the threads along y share.
template <class Op, class T>
class ColumnSpan {
 public:
  __forceinline__ explicit ColumnSpan(const ColumnScanParameters& p)
      : p_(p),
        column_(int64_t{blockIdx.x} * blockDim.x + threadIdx.x),
        origin_(column_ / p.inner * p.length * p.inner + column_ % p.inner),
        first_(blockIdx.y * p.span),
        end_(first_ + p.span < p.length ? first_ + p.span : p.length) {}

  /// The first of two launches.
  __forceinline__ void store_total() const {
    Wide total = identity();
    for (int64_t row = first_; row < end_; row += blockDim.y * kColumnItems) {
      Wide items[kColumnItems];
      load_scanned(row, items);
      total = Op::combine(total, items[kColumnItems - 1]);
    }
    total = across_threads(total).all;
    if (threadIdx.y == 0 && column_ < p_.columns) total_of(blockIdx.y) = total;
  }

  template <bool kInclusive>
  __forceinline__ void scan() const {
    Wide carry = identity();
    if (blockIdx.y > 0) {
      for (uint32_t span = threadIdx.y; span < blockIdx.y; span += blockDim.y) {
        if (column_ < p_.columns) carry = Op::combine(carry, total_of(span));
      }
      carry = across_threads(carry).all;
    }
    for (int64_t row = first_; row < end_; row += blockDim.y * kColumnItems) {
      Wide items[kColumnItems];
      load_scanned(row, items);
      const Totals totals = across_threads(items[kColumnItems - 1]);
      const Wide start = Op::combine(carry, totals.before);
      carry = Op::combine(carry, totals.all);
#pragma unroll
      for (int i = 0; i < kColumnItems; ++i) {
        const int last = kInclusive ? i : i - 1;
        const Wide result = last < 0 ? start : Op::combine(start, items[last]);
        if (has(row + i)) static_cast<T*>(p_.to)[offset(row + i)] = result;
      }
    }
  }

 private:
  using Wide = scalar::Widened<T>;

  struct Totals {
    Wide before;
    Wide all;
  };

  __forceinline__ static Wide identity() { return Op::template identity<Wide>(); }

  // These two take the row of the thread at y = 0.
  __forceinline__ bool has(int64_t row) const {
    return column_ < p_.columns && row + threadIdx.y * kColumnItems < end_;
  }
  __forceinline__ int64_t offset(int64_t row) const {
    return origin_ + (row + threadIdx.y * kColumnItems) * p_.step;
  }

  __forceinline__ Wide& total_of(uint32_t span) const {
    return static_cast<Wide*>(p_.totals)[span * p_.columns + column_];
  }

  __forceinline__ void load_scanned(int64_t row, Wide (&items)[kColumnItems]) const {
    const T* from = static_cast<const T*>(p_.from);
#pragma unroll
    for (int i = 0; i < kColumnItems; ++i) {
      items[i] = has(row + i) ? from[offset(row + i)] : Op::template identity<T>();
    }
#pragma unroll
    for (int i = 1; i < kColumnItems; ++i) items[i] = Op::combine(items[i - 1], items[i]);
  }

  __forceinline__ static Totals across_threads(Wide own) {
    if (blockDim.y == 1) return {identity(), own};
    __shared__ Wide shared[kScanThreads];
    const auto at = [](uint32_t y) -> Wide& { return shared[y * blockDim.x + threadIdx.x]; };
#pragma unroll 1
    for (uint32_t distance = 1;; distance *= 2) {
      __syncthreads();
      at(threadIdx.y) = own;
      __syncthreads();
      if (distance == blockDim.y) break;
      if (threadIdx.y >= distance) own = Op::combine(at(threadIdx.y - distance), own);
    }
    return {threadIdx.y == 0 ? identity() : at(threadIdx.y - 1), at(blockDim.y - 1)};
  }

  const ColumnScanParameters& p_;
  int64_t column_;
  int64_t origin_;
  int64_t first_;
  int64_t end_;
};

}  // namespace mlx_like::cuda

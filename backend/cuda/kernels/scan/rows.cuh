// A scan of the last axis, which reads and writes each element once.
#pragma once

#include "backend/cuda/kernels/scan/chain.cuh"
#include "mlx_like/base/scalar_scans.h"

namespace mlx_like::cuda {

/// A thread's elements of a row: vectors that lie `lanes` of them apart, in the order of the scan.
template <class T, int kVectors, bool kReverse>
class RowShare {
 public:
  using Wide = scalar::Widened<T>;
  static constexpr int kWidth = scan_vector_width(sizeof(T));

  __forceinline__ RowShare(const RowScanParameters& p, int64_t row, int64_t vector, int lanes)
      : step_((kReverse ? -lanes : lanes) * kWidth) {
    const int64_t start = (kReverse ? (p.length - 1) / kWidth - vector : vector) * kWidth;
    offset_ = row * p.length + start;
    first_ = within_reach(-start);
    end_ = row < p.rows ? within_reach(p.length - start) : first_;
    has_whole_vectors_ = offset_ % kWidth == 0 && end_ % kWidth == 0;
  }

  __forceinline__ void load(const void* array, T filler, Wide (&items)[kVectors][kWidth]) const {
    const T* from = static_cast<const T*>(array) + offset_;
    if (has_whole_vectors_) {
      T elements[kWidth];
#pragma unroll
      for (T& element : elements) element = filler;
      Vector vectors[kVectors];
#pragma unroll
      for (int v = 0; v < kVectors; ++v) {
        memcpy(&vectors[v], elements, sizeof(Vector));
        if (has(v * step_)) vectors[v] = *reinterpret_cast<const Vector*>(from + v * step_);
      }
#pragma unroll
      for (int v = 0; v < kVectors; ++v) {
        memcpy(elements, &vectors[v], sizeof(Vector));
#pragma unroll
        for (int i = 0; i < kWidth; ++i) items[v][i] = elements[place(i)];
      }
    } else {
#pragma unroll
      for (int v = 0; v < kVectors; ++v) {
#pragma unroll
        for (int i = 0; i < kWidth; ++i) {
          const int at = v * step_ + place(i);
          items[v][i] = has(at) ? from[at] : filler;
        }
      }
    }
  }

  __forceinline__ void store(void* array, const Wide (&items)[kVectors][kWidth]) const {
    T* to = static_cast<T*>(array) + offset_;
    if (has_whole_vectors_) {
#pragma unroll
      for (int v = 0; v < kVectors; ++v) {
        T elements[kWidth];
#pragma unroll
        for (int i = 0; i < kWidth; ++i) elements[place(i)] = items[v][i];
        Vector vector;
        memcpy(&vector, elements, sizeof(Vector));
        if (has(v * step_)) *reinterpret_cast<Vector*>(to + v * step_) = vector;
      }
    } else {
#pragma unroll
      for (int v = 0; v < kVectors; ++v) {
#pragma unroll
        for (int i = 0; i < kWidth; ++i) {
          const int at = v * step_ + place(i);
          if (has(at)) to[at] = items[v][i];
        }
      }
    }
  }

 private:
  struct alignas(kWidth * sizeof(T)) Vector {
    uint32_t words[kWidth * sizeof(T) / 4];
  };

  __forceinline__ static int within_reach(int64_t distance) {
    constexpr int kReach = kVectors * kWidth * kWarpSize;
    return distance > kReach ? kReach : distance < -kReach ? -kReach : static_cast<int>(distance);
  }
  static constexpr int place(int i) { return kReverse ? kWidth - 1 - i : i; }
  __forceinline__ bool has(int at) const { return (!kReverse || at >= first_) && at < end_; }

  int64_t offset_;
  int step_;
  /// The row's bounds, from `offset_`.
  int first_;
  int end_;
  bool has_whole_vectors_;
};

/// Replaces each of a thread's totals by that of all before it, among `lanes` neighbours whose
/// vectors interleave. Returns the total of them all.
template <class Op, class T, int kVectors>
__forceinline__ T scan_lanes(T (&totals)[kVectors], int lanes) {
  const int lane = threadIdx.x & (lanes - 1);
#pragma unroll 1
  for (int distance = 1; distance < lanes; distance *= 2) {
#pragma unroll
    for (T& total : totals) {
      const T earlier = of_earlier_lane(total, distance);
      if (lane >= distance) total = Op::combine(earlier, total);
    }
  }
  T carry = Op::template identity<T>();
#pragma unroll
  for (T& total : totals) {
    const T earlier = of_earlier_lane(total, 1);
    const T whole = of_lane(total, (threadIdx.x | (lanes - 1)) % kWarpSize);
    total = lane == 0 ? carry : Op::combine(carry, earlier);
    carry = Op::combine(carry, whole);
  }
  return carry;
}

template <class Op, class T, int kVectors, bool kReverse, bool kInclusive>
__forceinline__ void scan_rows(const RowScanParameters& p) {
  using Share = RowShare<T, kVectors, kReverse>;
  using Wide = typename Share::Wide;
  const bool is_chained = p.tiles_per_row > 1;
  const uint32_t block = is_chained ? take_ticket(p.chain) : blockIdx.x;
  const uint32_t tile = block % p.tiles_per_row;
  const int64_t row =
      (int64_t{block / p.tiles_per_row} * kScanThreads + threadIdx.x) >> __popc(p.group - 1);
  const int member = threadIdx.x & (p.group - 1);
  const int lanes = p.group < kWarpSize ? p.group : kWarpSize;
  const int64_t first_vector =
      (int64_t{tile} * kScanThreads + (member & -kWarpSize)) * kVectors + member % kWarpSize;
  const Share share(p, row, first_vector, lanes);

  Wide items[kVectors][Share::kWidth];
  Wide before[kVectors];
  share.load(p.from, Op::template identity<T>(), items);
#pragma unroll
  for (int v = 0; v < kVectors; ++v) {
#pragma unroll
    for (int i = 1; i < Share::kWidth; ++i) items[v][i] = Op::combine(items[v][i - 1], items[v][i]);
    before[v] = items[v][Share::kWidth - 1];
  }
  const Wide of_warp = scan_lanes<Op>(before, lanes);

  Wide carry = Op::template identity<Wide>();
  if (p.group > kWarpSize) {
    __shared__ Wide of_warps[kScanThreads / kWarpSize];
    if (member % kWarpSize == 0) of_warps[threadIdx.x / kWarpSize] = of_warp;
    __syncthreads();
    Wide of_tile = carry;
#pragma unroll 1
    for (int warp = 0; warp < p.group / kWarpSize; ++warp) {
      if (warp == member / kWarpSize) carry = of_tile;
      of_tile = Op::combine(of_tile, of_warps[(threadIdx.x - member) / kWarpSize + warp]);
    }
    if (is_chained) {
      const ScanChain<Op, Wide> chain(p.chain + 1 + int64_t{block - tile} * kLinkWords,
                                      p.tiles_per_row, tile);
      carry = Op::combine(chain.total_before(of_tile), carry);
    }
  }

#pragma unroll
  for (int v = 0; v < kVectors; ++v) {
    const Wide start = Op::combine(carry, before[v]);
#pragma unroll
    for (int i = Share::kWidth - 1; i >= 0; --i) {
      const int last = kInclusive ? i : i - 1;
      items[v][i] = last < 0 ? start : Op::combine(start, items[v][last]);
    }
  }
  share.store(p.to, items);
}

}  // namespace mlx_like::cuda

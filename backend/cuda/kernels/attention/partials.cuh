// What decoding has made of some of a query's keys, and how that is merged with the rest.
#pragma once

#include "backend/cuda/kernels/attention/scores.cuh"

namespace mlx_like::cuda::attention {

/// Four columns of a partial result.
template <class Form>
struct Partial {
  static constexpr int kWidth = Form::kValueWidth;
  static constexpr int kPitch = kWidth + kPartialExtras;

  static __forceinline__ Partial at(const float* partial, int column) {
    const float2 extras = *reinterpret_cast<const float2*>(partial + kWidth);
    return {*reinterpret_cast<const float4*>(partial + column), extras.x, extras.y};
  }

  /// Of `count` partial results that lie in turn. It waits for memory once for every kAtOnce.
  template <int kAtOnce>
  static __forceinline__ Partial merged(const float* partials, int count, int column) {
    Partial all;
#pragma unroll 1
    for (int first = 0; first < count; first += kAtOnce) {
      Partial some[kAtOnce];
      Partial next{.peak = all.peak};
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (first + i < count) some[i] = at(partials + (first + i) * kPitch, column);
      }
#pragma unroll
      for (const Partial& one : some) next.peak = fmaxf(next.peak, one.peak);
      if (first > 0) next.add(all);
#pragma unroll
      for (const Partial& one : some) next.add(one);
      all = next;
    }
    return all;
  }

  /// One whose peak is no higher.
  __forceinline__ void add(const Partial& other) {
    const float shrink = exp_of_difference(other.peak, peak);
    sums = {fmaf(other.sums.x, shrink, sums.x), fmaf(other.sums.y, shrink, sums.y),
            fmaf(other.sums.z, shrink, sums.z), fmaf(other.sums.w, shrink, sums.w)};
    total = fmaf(other.total, shrink, total);
  }

  __forceinline__ void store(float* partial, int column) const {
    *reinterpret_cast<float4*>(partial + column) = sums;
    if (column % kMergedColumns == 0) *reinterpret_cast<float2*>(partial + kWidth) = {peak, total};
  }

  /// Where this is of all the keys.
  __forceinline__ void finish(const AttentionParameters& p, int64_t row, int head,
                              int column) const {
    using T = typename Form::Element;
    float factor = __fdividef(1, total);
    if constexpr (!scalar::kSame<typename Form::Sink, Absent>) {
      const float sink = sink_of<Form>(p, head);
      const float greater = fmaxf(peak, sink);
      const float shrink = exp_of_difference(peak, greater);
      factor = __fdividef(shrink, fmaf(total, shrink, exp_of_difference(sink, greater)));
    }
    const float4 result{sums.x * factor, sums.y * factor, sums.z * factor, sums.w * factor};
    T* const to = static_cast<T*>(p.result) + row * kWidth + column;
    if constexpr (sizeof(T) == 2) {
      *reinterpret_cast<uint2*>(to) = {warp::pair_of<T>(result.x, result.y),
                                       warp::pair_of<T>(result.z, result.w)};
    } else {
      *reinterpret_cast<float4*>(to) = result;
    }
  }

  float4 sums = {};
  float peak = kLowest;
  float total = 0;
};

/// A block for each row of the result and each kMergedColumns of it. Its warps split the parts.
template <class Form>
__forceinline__ void merge_parts(const DecodeParameters& p) {
  constexpr int kPitch = Partial<Form>::kPitch;
  __shared__ alignas(16) float of_warps[kMergingWarps * kPitch];
  const int column = blockIdx.y * kMergedColumns + 4 * warp::lane();
  const bool exists = column < Form::kValueWidth;
  const int parts = p.sharers.extent;
  const int first = warp::number() * parts / kMergingWarps;
  const int count = (warp::number() + 1) * parts / kMergingWarps - first;
  if (exists) {
    const float* const partials = p.partials + (int64_t{blockIdx.x} * parts + first) * kPitch;
    Partial<Form>::template merged<6>(partials, count, column)
        .store(of_warps + warp::number() * kPitch, column);
  }
  __syncthreads();
  if (!exists || warp::number() > 0) return;
  Partial<Form>::template merged<kMergingWarps>(of_warps, kMergingWarps, column)
      .finish(p.attention, blockIdx.x, blockIdx.x % p.attention.heads, column);
}

}  // namespace mlx_like::cuda::attention

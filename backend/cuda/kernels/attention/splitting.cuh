// Float32 attention on tensor cores. One kernel splits the queries, keys and values into bfloat16
// parts, as split/parameters.h describes, and one attends with those (part_products.cuh).
//
// An element that is not the sum of its parts, as an infinity and the tiniest are not, gets a NaN
// for one. A third kernel attends again in plain float32 wherever a result is not finite.
#pragma once

#include "backend/cuda/kernels/attention/tiles.cuh"

namespace mlx_like::cuda::attention {

/// Each thread makes one vector of each part.
__forceinline__ void split_rows(const SplitRowsParameters& p) {
  constexpr int kElements = split::kVectorElements;
  constexpr uint32_t kNans = 0x7FFF7FFF;
  uint32_t block = blockIdx.x;
  const SplitRows* operand = p.operands;
  for (; block >= operand->blocks; ++operand) block -= operand->blocks;
  const uint32_t of_row = operand->width / kElements;
  const uint64_t vectors = p.batch * operand->heads * operand->count * of_row;
  const uint64_t vector = uint64_t{block} * p.kThreads + threadIdx.x;
  if (vector >= vectors) return;
  const uint64_t row = vector / of_row;
  const auto sequence = static_cast<uint32_t>(row / operand->count);
  const auto* const from = reinterpret_cast<const float4*>(
      operand->rows.at<float>(sequence / operand->heads, sequence % operand->heads,
                              row % operand->count) +
      vector % of_row * kElements);
  float4 low = from[0], high = from[1];
#pragma unroll
  for (int part = 0; part < split::kParts; ++part) {
    const auto take = [&](float& a, float& b) {
      const uint32_t pair = split::take_parts(a, b);
      return part + 1 < split::kParts || (a == 0 && b == 0) ? pair : kNans;
    };
    static_cast<uint4*>(operand->parts)[part * vectors + vector] = {
        take(low.x, low.y), take(low.z, low.w), take(high.x, high.y), take(high.z, high.w)};
  }
}

template <class Form>
__forceinline__ void mend(const TileParameters& all) {
  static_assert(Form::kValuePart == Form::kValueWidth);
  constexpr int kOfRow = Form::kValueWidth / 4;
  const AttentionParameters& p = all.attention;
  const Place place = Place::of<Form>(all, blockIdx.x);
  // Zero times anything else is zero.
  float spoilt = 0;
#pragma unroll 8
  for (int i = threadIdx.x; i < kOwnCount<Form> * kOfRow; i += Form::kWarps * kWarpSize) {
    const int query = min(place.first + i / kOfRow, p.length - 1);
    const int64_t row = result_row(p, place.example, place.head, query);
    spoilt =
        warp::add_dot(spoilt, static_cast<const float4*>(p.result)[row * kOfRow + i % kOfRow], {});
  }
  if (__syncthreads_or(spoilt != 0)) WarpPipeline<Form>::run(all, Attend<Form>{});
}

}  // namespace mlx_like::cuda::attention

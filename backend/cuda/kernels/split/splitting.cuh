// Makes the panels of both factors, a block to a panel.
#pragma once

#include "backend/cuda/kernels/common/warp_products.cuh"
#include "backend/cuda/kernels/split/parameters.h"

namespace mlx_like::cuda::split {

/// Elements are multiplied by this first, so that even the last bit of a subnormal is a normal
/// bfloat16. What overflows on that account is computed again (product.cuh).
inline constexpr float kScale = 0x1p23F;

/// Takes the leading part off two floats, which leaves exact remainders.
__forceinline__ uint32_t take_parts(float& low, float& high) {
  const uint32_t pair = warp::pair_of<bfloat16_t>(low, high);
  low -= __uint_as_float(pair << 16);
  high -= __uint_as_float(pair & 0xFFFF0000);
  return pair;
}

__forceinline__ void make_panel(const Parameters& p, const Factor& factor, uint32_t number) {
  // A warp takes eight lines, which is whole sectors whichever way they lie.
  const uint32_t in_panel = warp::number() * 8 + warp::lane() % 8;
  const uint32_t vector = warp::lane() / 8;
  const uint32_t panel = number / p.steps;
  const uint32_t line = panel % factor.panel_count * kLines + in_panel;
  const uint32_t k = number % p.steps * kStepDepth + vector * kVectorElements;
  const float* const from = factor.elements + panel / factor.panel_count * factor.matrix_stride +
                            line * factor.line_stride + k * factor.k_stride;

  float x[kVectorElements];
  if (factor.has_vectors != 0 && line < factor.lines && k + kVectorElements <= p.depth) {
    const float4 halves[2] = {reinterpret_cast<const float4*>(from)[0],
                              reinterpret_cast<const float4*>(from)[1]};
    memcpy(x, halves, sizeof(x));
  } else {
#pragma unroll
    for (int i = 0; i < kVectorElements; ++i) {
      x[i] = line < factor.lines && k + i < p.depth ? from[i * factor.k_stride] : 0.0F;
    }
  }
#pragma unroll
  for (float& element : x) element *= kScale;

  auto* const to = reinterpret_cast<uint4*>(factor.panels + uint64_t{number} * kPanelBytes);
#pragma unroll
  for (int part = 0; part < kParts; ++part) {
    to[(part * kStepVectors + vector) * kLines + in_panel] = {
        take_parts(x[0], x[1]), take_parts(x[2], x[3]), take_parts(x[4], x[5]),
        take_parts(x[6], x[7])};
  }
}

__forceinline__ void make_panels(const Parameters& p) {
  const uint32_t of_a = p.a.matrices * p.a.panel_count * p.steps;
  const bool is_a = blockIdx.x < of_a;
  make_panel(p, is_a ? p.a : p.b, is_a ? blockIdx.x : blockIdx.x - of_a);
}

}  // namespace mlx_like::cuda::split

// Splits the elements of a factor. A block makes one panel, and each thread one vector of each
// part.
#pragma once

#include "backend/cuda/kernels/common/warp_products.cuh"
#include "backend/cuda/kernels/split/parameters.h"

namespace mlx_like::cuda::split {

/// Elements are multiplied by this first, so that even the last bit of a subnormal is a normal
/// bfloat16. What overflows on that account is computed again (tiles.cuh).
inline constexpr float kScale = 0x1p23F;

/// Takes the leading part off two floats, which leaves exact remainders.
__forceinline__ uint32_t take_parts(float& low, float& high) {
  const uint32_t pair = warp::pair_of<bfloat16_t>(low, high);
  low -= __uint_as_float(pair << 16);
  high -= __uint_as_float(pair & 0xFFFF0000);
  return pair;
}

// A warp takes eight lines, which is whole sectors whichever way they lie.
__forceinline__ uint32_t own_line() { return warp::number() * 8 + warp::lane() % 8; }
__forceinline__ uint32_t own_vector() { return warp::lane() / 8; }

/// Splits a vector of which only the first `count` elements exist. In memory, the panel's runs
/// are `pitch` vectors apart.
__forceinline__ void split_vector(const float* from, int64_t stride, int32_t count, bool is_aligned,
                                  char* panel, uint64_t pitch) {
  float x[kVectorElements];
  if (is_aligned && count >= kVectorElements) {
    const float4 halves[2] = {reinterpret_cast<const float4*>(from)[0],
                              reinterpret_cast<const float4*>(from)[1]};
    memcpy(x, halves, sizeof(x));
  } else {
#pragma unroll
    for (int i = 0; i < kVectorElements; ++i) x[i] = i < count ? from[i * stride] : 0.0F;
  }
#pragma unroll
  for (float& element : x) element *= kScale;
#pragma unroll
  for (int part = 0; part < kParts; ++part) {
    reinterpret_cast<uint4*>(panel)[(part * kStepVectors + own_vector()) * pitch + own_line()] = {
        take_parts(x[0], x[1]), take_parts(x[2], x[3]), take_parts(x[4], x[5]),
        take_parts(x[6], x[7])};
  }
}

__forceinline__ uint32_t panels_of(const Factor& factor) {
  return factor.matrices * factor.panel_count * factor.steps;
}

__forceinline__ void make_panel(const Factor& factor, uint32_t number) {
  const uint32_t panel = number / factor.steps;
  const uint32_t line = panel % factor.panel_count * kLines + own_line();
  const uint32_t k = number % factor.steps * kStepDepth + own_vector() * kVectorElements;
  split_vector(factor.elements + panel / factor.panel_count * factor.matrix_stride +
                   line * factor.line_stride + k * factor.k_stride,
               factor.k_stride, line < factor.lines ? static_cast<int32_t>(factor.depth - k) : 0,
               factor.has_vectors != 0, factor.panels + uint64_t{number} * kPanelBytes, kLines);
}

/// The first step's panel.
__forceinline__ const char* panel_at(const Factor& factor, uint32_t matrix, uint32_t panel) {
  if (factor.matrices > 1) panel += matrix * factor.panel_count;
  return factor.panels + uint64_t{panel} * factor.steps * kPanelBytes;
}

}  // namespace mlx_like::cuda::split

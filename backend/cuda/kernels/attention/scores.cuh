// What all attention kernels share: how products become scores, and scores weights.
//
// A kernel's Form gives the types Element, Mask and Sink, of which the last two may be Absent, and
// the constants kWidth, kValueWidth and those of AttentionForm in routines/attention_kernel.h.
#pragma once

#include "backend/cuda/kernels/attention/parameters.h"
#include "backend/cuda/kernels/common/warp_products.cuh"

namespace mlx_like::cuda::attention {

struct Absent {};

inline constexpr float kLowest = detail::float_from(0xFF7FFFFF);
inline constexpr float kMinusInfinity = detail::float_from(0xFF800000);
inline constexpr float kLog2E = 1.4426950408889634f;

/// An added value up to the first hides its key from a query that has one above the second: scores
/// that could make up the difference have no digit left below the point.
inline constexpr float kHidingBias = -0x1p29F;
inline constexpr float kShowingBias = -0x1p28F;

template <class Form>
inline constexpr bool kHasMask = !scalar::kSame<typename Form::Mask, Absent>;

__forceinline__ float power_of_two(float exponent) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
  return power;
}

/// Subtracts first, since a mask may leave a score no room to grow.
__forceinline__ float exp_of_difference(float score, float peak) {
  return power_of_two((score - peak) * kLog2E);
}

template <class Mask>
__forceinline__ float score_of(float product, float scale, Mask mask) {
  if constexpr (scalar::kSame<Mask, Absent>) {
    return product * scale;
  } else if constexpr (scalar::kSame<Mask, bool>) {
    return mask ? product * scale : kLowest;
  } else {
    return fmaf(product, scale, static_cast<float>(mask));
  }
}

template <class Form>
__forceinline__ float sink_of(const AttentionParameters& p, int head) {
  if constexpr (scalar::kSame<typename Form::Sink, Absent>) {
    return kMinusInfinity;
  } else {
    return static_cast<const typename Form::Sink*>(p.sinks)[head * p.sink_stride];
  }
}

__forceinline__ int64_t result_row(const AttentionParameters& p, int example, int head, int query) {
  return (int64_t{example} * p.length + query) * p.heads + head;
}

}  // namespace mlx_like::cuda::attention

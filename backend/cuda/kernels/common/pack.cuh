// The values of one instruction at the few elements that a thread has in hand.
#pragma once

#include "mlx_like/base/scalar_traits.h"

namespace mlx_like::cuda {

using scalar::kIsHalf;
using scalar::kSame;

template <class T, int N, bool = kIsHalf<T>>
struct Pack {
  T operator[](int i) const { return lanes[i]; }
  void set(int i, T value) { lanes[i] = value; }

  T lanes[N];
};

/// Half types stay two to a register, as the packed instructions take them.
template <class T, int N>
struct Pack<T, N, true> {
  static constexpr int kPairs = (N + 1) / 2;

  T operator[](int i) const {
    T value;
    value.bits = static_cast<uint16_t>(pairs[i / 2] >> (i % 2 * 16));
    return value;
  }
  /// Lanes must be set in order.
  void set(int i, T value) {
    pairs[i / 2] = i % 2 == 0 ? value.bits : pairs[i / 2] | uint32_t{value.bits} << 16;
  }

  uint32_t pairs[kPairs];
};

/// The pack whose lane i is `lane(i)`.
template <int N, class Lane>
__forceinline__ auto make_pack(const Lane& lane) {
  Pack<decltype(lane(0)), N> pack;
#pragma unroll
  for (int i = 0; i < N; ++i) pack.set(i, lane(i));
  return pack;
}

template <int N, class T>
__forceinline__ Pack<T, N> repeat(T value) {
  if constexpr (kIsHalf<T>) {
    Pack<T, N> pack;
#pragma unroll
    for (uint32_t& pair : pack.pairs) pair = value.bits * 0x10001U;
    return pack;
  } else {
    return make_pack<N>([&](int) { return value; });
  }
}

/// Rounds floats to T, two at a time, if that is a half type. Any other pack stays as it is.
template <class T, class From, int N>
__forceinline__ auto narrow(const Pack<From, N>& pack) {
  if constexpr (kIsHalf<T> && kSame<From, float>) {
    Pack<T, N> halves;
#pragma unroll
    for (int i = 0; i < N; i += 2) {
      const float low = pack[i];
      const float high = pack[i + 1 < N ? i + 1 : i];
      if constexpr (kSame<T, float16_t>) {
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(halves.pairs[i / 2]) : "f"(high), "f"(low));
      } else {
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(halves.pairs[i / 2]) : "f"(high), "f"(low));
      }
    }
    return halves;
  } else {
    return pack;
  }
}

}  // namespace mlx_like::cuda

// Moves several adjacent elements between memory and a pack.
#pragma once

#include "backend/cuda/kernels/common/pack.cuh"

namespace mlx_like::cuda {

template <int kBytes>
struct LongWord {
  uint4 parts[kBytes < 16 ? 1 : kBytes / 16];
};

/// The type that moves this many aligned bytes in the fewest instructions.
template <int kBytes>
using Word =
    scalar::Choose<(kBytes > 16), LongWord<kBytes>,
                   scalar::Choose<kBytes == 16, uint4,
                                  scalar::Choose<kBytes == 8, uint2,
                                                 scalar::Choose<kBytes == 4, uint32_t, uint16_t>>>>;

template <int kWidth, class T, int N>
__forceinline__ void load_vector(Pack<T, N>& pack, int vector, const T* from) {
  const auto word = *reinterpret_cast<const Word<kWidth * sizeof(T)>*>(from);
  memcpy(reinterpret_cast<char*>(&pack) + vector * sizeof(word), &word, sizeof(word));
}

/// The same from any element, for a vector of 8 or 16 bytes. It reads the two aligned words that
/// hold the vector's first and last bytes, so it touches no page that the vector does not.
template <int kWidth, class T, int N>
__forceinline__ void load_unaligned_vector(Pack<T, N>& pack, int vector, const T* from) {
  constexpr int kBytes = kWidth * sizeof(T);
  constexpr int kCount = kBytes / 4;
  const auto skipped = static_cast<uint32_t>(reinterpret_cast<uint64_t>(from) % kBytes);
  const auto* const first =
      reinterpret_cast<const Word<kBytes>*>(reinterpret_cast<const char*>(from) - skipped);
  const Word<kBytes> words[2] = {first[0], first[skipped != 0 ? 1 : 0]};
  uint32_t registers[2 * kCount];
  memcpy(registers, words, sizeof(words));
  // Registers cannot be indexed, so they move down by each bit of the distance in turn.
#pragma unroll
  for (int step = kCount / 2; step > 0 && 4 * step >= sizeof(T); step /= 2) {
    const bool moves = (skipped & (4 * step)) != 0;
#pragma unroll
    for (int i = 0; i < kCount + step; ++i) {
      const uint32_t here = registers[i], further = registers[i + step];
      registers[i] = moves ? further : here;
    }
  }
  if constexpr (sizeof(T) < 4) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      registers[i] = __funnelshift_r(registers[i], registers[i + 1], 8 * skipped);
    }
  }
  memcpy(reinterpret_cast<char*>(&pack) + vector * kBytes, registers, kBytes);
}

}  // namespace mlx_like::cuda

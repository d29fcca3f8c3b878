// A large matrix of halves times a few lines of floats, on tensor cores. Both are split into
// bfloat16 parts whose sum is exact. A block has a few lines of the halves, and its warps take
// turns along k. A lane has eight neighbours of each step along k, whose order no product minds.
#pragma once

#include "backend/cuda/kernels/common/warp_products.cuh"
#include "backend/cuda/kernels/fused/vectors.cuh"
#include "backend/cuda/kernels/thin/rows.cuh"

namespace mlx_like::cuda::thin {

inline constexpr int kLaneDepth = kStepDepth / 4;

/// Cuts the leading bfloat16 off two floats, which leaves exact remainders.
__forceinline__ uint32_t take_parts(float& low, float& high) {
  const uint32_t pair = __byte_perm(__float_as_uint(low), __float_as_uint(high), 0x7632);
  low -= __uint_as_float(__float_as_uint(low) & 0xFFFF0000);
  high -= __uint_as_float(__float_as_uint(high) & 0xFFFF0000);
  return pair;
}

template <class T, Layout kLayout, int kGroups>
class Contraction {
 public:
  static __forceinline__ void run(const ContractionParameters& p) {
    const uint32_t tile = blockIdx.x / p.blocks_of_floats;
    const Lines lines(p.grouping, p.halves.lines, tile % p.blocks_of_halves);
    if (lines.count() <= 0) return;
    const int64_t part = tile / p.blocks_of_halves;
    const bool is_segment = kLayout == Layout::segments;
    const int64_t start = is_segment ? p.segments[2 * part] : part * p.part_depth;
    const int64_t end = is_segment ? p.segments[2 * part + 1] : min(start + p.part_depth, p.depth);

    Contraction block(p, lines);
    for (int64_t k = start + warp::number() * kTurnDepth; k < end; k += warps() * kTurnDepth)
      block.add_turn(k, static_cast<int>(min(end - k, int64_t{kTurnDepth})));
    block.store(lines, p.out + part * p.halves.lines * p.floats.lines);
  }

 private:
  static constexpr bool kAlongK = kLayout == Layout::along_k || kLayout == Layout::gathered;
  /// A warp loads so many steps in one turn. Segments are short, and gain more from more warps.
  static constexpr int kSteps = kLayout == Layout::segments ? 1 : 2;
  static constexpr int kTurnDepth = kSteps * kStepDepth;
  static constexpr int kThinLines = kGroups * kGroupLines;
  static constexpr int kHalfParts = kSame<T, bfloat16_t> ? 1 : 2;
  static constexpr int kFloatParts = 3;

  using Lines = Rows<kLayout == Layout::gathered, kLines>;

  /// A lane's share of one step.
  struct Step {
    uint32_t halves[kTiles][kLaneDepth];
    float floats[kGroups][kLaneDepth];
  };

  /// A line that does not exist repeats one that does.
  __forceinline__ Contraction(const ContractionParameters& p, const Lines& lines) : p_(p) {
    const T* const halves = static_cast<const T*>(p.halves.elements);
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i) {
      halves_[i] = kAlongK ? halves + lines.clamped(line_of(i / 2, i % 2)) * p.halves.line_stride
                           : halves + lines[min(line_of(0, 0), lines.count() - 2 * kTiles)];
    }
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      const int line = min(first_thin_line() + group * kGroupLines + warp::quad(),
                           static_cast<int>(p.floats.lines) - 1);
      floats_[group] = static_cast<const float*>(p.floats.elements) + lines.matrix_offset() +
                       line * p.floats.line_stride;
    }
  }

  static int warps() { return blockDim.x / kWarpSize; }
  int first_thin_line() const { return blockIdx.x % p_.blocks_of_floats * kThinLines; }

  /// Which of the block's lines is the lane's upper or lower row of a tile.
  static int line_of(int tile, int row) {
    return kAlongK ? tile * kTileLines + row * 8 + warp::quad()
                   : (warp::quad() * kTiles + tile) * 2 + row;
  }

  // These two take `count` elements from k on.
  __forceinline__ void load_halves(Step& step, int64_t k, int count) const {
    if constexpr (kAlongK) {
#pragma unroll
      for (int i = 0; i < 2 * kTiles; ++i) {
        uint4 word{};
        if (count > 0) word = *reinterpret_cast<const uint4*>(halves_[i] + k);
        memcpy(step.halves[i / 2] + i % 2 * 4, &word, sizeof(word));
      }
    } else {
#pragma unroll
      for (int i = 0; i < kLaneDepth; ++i) {
        int64_t place = k + i;
        if (kLayout == Layout::segments && i < count) place = p_.places[place];
        const T* const from = halves_[0] + place * p_.halves.k_stride;
        Word<kTiles * sizeof(uint32_t)> word{};
        if (i < count) word = *reinterpret_cast<const Word<kTiles * sizeof(uint32_t)>*>(from);
#pragma unroll
        for (int tile = 0; tile < kTiles; ++tile)
          memcpy(&step.halves[tile][i], reinterpret_cast<const char*>(&word) + 4 * tile, 4);
      }
    }
  }

  __forceinline__ void load_floats(Step& step, int64_t k, int count) const {
    const Factor& f = p_.floats;
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      const float* from = floats_[group] + k * f.k_stride;
      if (p_.has_vectors != 0) {
        LongWord<sizeof(step.floats[0])> word{};
        if (count > 0) word = *reinterpret_cast<const decltype(word)*>(from);
        memcpy(step.floats[group], &word, sizeof(word));
      } else {
#pragma unroll
        for (int i = 0; i < kLaneDepth; ++i, from += f.k_stride)
          step.floats[group][i] = i < count ? *from : 0.0F;
      }
    }
  }

  /// The first factor of a product, for the first or second four of each lane's elements.
  static __forceinline__ void fragment_of(const uint32_t (&words)[kLaneDepth], int four,
                                          uint32_t (&parts)[kHalfParts][4]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t* const two = words + 4 * four + i / 2 * 2;
      const uint32_t pair = kAlongK ? words[i % 2 * 4 + 2 * four + i / 2]
                                    : __byte_perm(two[0], two[1], i % 2 == 0 ? 0x5410 : 0x7632);
      parts[0][i] = pair;
      if constexpr (kHalfParts > 1) {
        const Pack<T, 2> both{{pair}};
        float low = scalar::widen(both[0]), high = scalar::widen(both[1]);
#pragma unroll
        for (auto& part : parts) part[i] = take_parts(low, high);
      }
    }
  }

  __forceinline__ void add_turn(int64_t k, int count) {
    Step steps[kSteps];
    const int own = warp::in_quad() * kLaneDepth;
#pragma unroll
    for (int i = 0; i < kSteps; ++i)
      load_halves(steps[i], k + i * kStepDepth + own, count - i * kStepDepth - own);
#pragma unroll
    for (int i = 0; i < kSteps; ++i)
      load_floats(steps[i], k + i * kStepDepth + own, count - i * kStepDepth - own);

    // Tensor cores round their sums towards zero, so the leading ones are kept short.
    float sums[kTiles][kGroups][4] = {};
#pragma unroll
    for (Step& step : steps) {
      add_fours(step, 0, sums);
      add_fours(step, 1, sums);
    }
    for_each_sum(
        [&](int tile, int group, int i) { leading_[tile][group][i] += sums[tile][group][i]; });
  }

  __forceinline__ void add_fours(Step& step, int four, float (&sums)[kTiles][kGroups][4]) {
    uint32_t left[kTiles][kHalfParts][4];
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) fragment_of(step.halves[tile], four, left[tile]);
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      float* const right = step.floats[group] + 4 * four;
#pragma unroll
      for (int part = 0; part < kFloatParts; ++part) {
        const uint32_t b0 = take_parts(right[0], right[1]), b1 = take_parts(right[2], right[3]);
#pragma unroll
        for (int i = 0; i < kTiles * kHalfParts; ++i) {
          const int tile = i % kTiles, half_part = i / kTiles;
          warp::mma<bfloat16_t>((part + half_part == 0 ? sums : rest_)[tile][group],
                                left[tile][half_part], b0, b1);
        }
      }
    }
  }

  template <class Visit>
  static __forceinline__ void for_each_sum(const Visit& visit) {
#pragma unroll
    for (int i = 0; i < kTiles * kGroups * 4; ++i) visit(i / 4 / kGroups, i / 4 % kGroups, i % 4);
  }

  __forceinline__ void store(const Lines& lines, float* out) const {
    extern __shared__ float of_warps[][kLines * kThinLines];
    for_each_sum([&](int tile, int group, int i) {
      const float leading = leading_[tile][group][i];
      const int thin_line = group * kGroupLines + 2 * warp::in_quad() + i % 2;
      // What remains of an infinity is no number.
      of_warps[warp::number()][line_of(tile, i / 2) * kThinLines + thin_line] =
          isfinite(leading) ? leading + rest_[tile][group][i] : leading;
    });
    __syncthreads();
    const int thin_line = first_thin_line() + threadIdx.x % kThinLines;
    if (thin_line >= p_.floats.lines) return;
    out += thin_line * p_.out_stride_of_floats;
    for (int i = threadIdx.x; i < lines.count() * kThinLines; i += blockDim.x) {
      float sum = 0;
#pragma unroll 4
      for (int number = 0; number < warps(); ++number) sum += of_warps[number][i];
      out[lines[i / kThinLines] * p_.out_stride_of_halves] = sum * p_.factor;
    }
  }

  const ContractionParameters& p_;
  /// Where the lane's lines start. Those that lie across k are neighbours, and need only the first.
  const T* halves_[2 * kTiles];
  const float* floats_[kGroups];
  /// The products of the two leading parts, and all the others.
  float leading_[kTiles][kGroups][4] = {};
  float rest_[kTiles][kGroups][4] = {};
};

/// Adds up the outputs of the parts of k.
__forceinline__ void merge(const MergingParameters& p) {
  const int64_t i = int64_t{blockIdx.x} * kMergingThreads + threadIdx.x;
  if (i >= p.size) return;
  float sum = 0;
#pragma unroll 8
  for (int64_t part = 0; part < p.count; ++part) sum += p.parts[part * p.size + i];
  p.out[i] = sum;
}

}  // namespace mlx_like::cuda::thin

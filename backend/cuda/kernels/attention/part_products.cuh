// The products of warp_products.cuh for float32 factors that are split into bfloat16 parts, with
// the terms of split/product.cuh. As there, tensor cores add up only a few products.
#pragma once

#include "backend/cuda/kernels/split/product.cuh"

namespace mlx_like::cuda::warp {

/// A block of weights as the first factor, times split::kScale. None is above 1.
template <int kDepth>
struct WeightParts {
  __forceinline__ explicit WeightParts(const Block<16, kDepth>& weights) {
#pragma unroll
    for (int i = 0; i < kDepth / 4; ++i) {
      float low = weights(i % 2, i / 2 * 2) * split::kScale;
      float high = weights(i % 2, i / 2 * 2 + 1) * split::kScale;
#pragma unroll
      for (auto& part : slices[i / 4]) {
        part[i % 4] = split::take_parts(low, high);
        asm volatile("" : "+r"(part[i % 4]));
      }
    }
  }

  uint32_t slices[kDepth / 16][split::kParts][4];
};

/// A Tile for each part.
template <int kWidth, int kCount>
struct TileOfParts {
  using Part = Tile<bfloat16_t, kWidth, kCount>;
  static constexpr int kFilled = Part::kFilled;
  static constexpr int kSize = split::kParts * Part::kSize;

  Part part(int number) const { return {data + number * Part::kSize}; }

  /// As load_matrices, from each part.
  template <bool kTransposes>
  __forceinline__ void load(uint32_t (&to)[split::kParts][4], int row, int column) const {
#pragma unroll
    for (int i = 0; i < split::kParts; ++i)
      load_matrices<kTransposes>(to[i], part(i).at(row, column));
  }

  bfloat16_t* data;
};

/// c (16 × 16) += factor a (16 × 16) b (16 × 16)
__forceinline__ void add_terms(float (*c)[4], float factor, const uint32_t (&a)[split::kParts][4],
                               const uint32_t (&b)[split::kParts][4]) {
  float sums[2][4] = {};
#pragma unroll
  for (int i = 0; i < 2 * split::kTerms; ++i) {
    const uint32_t* const right = b[split::part_of_b(i / 2)] + i % 2 * 2;
    mma<bfloat16_t>(sums[i % 2], a[split::part_of_a(i / 2)], right[0], right[1]);
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) c[i / 4][i % 4] = fmaf(sums[i / 4][i % 4], factor, c[i / 4][i % 4]);
}

/// c = a bᵀ
template <int kColumns, int kWidth, int kCount>
__forceinline__ void start_product_with_transpose(Block<16, kColumns>& c,
                                                  TileOfParts<kWidth, kCount> a,
                                                  TileOfParts<kWidth, kColumns> b) {
  c = {};
#pragma unroll 2
  for (int k = 0; k < a.kFilled; k += 16) {
    uint32_t left[split::kParts][4], right[split::kParts][4];
    a.template load<false>(left, c.first_row() + lane() % 16, k + lane() / 16 * 8);
#pragma unroll
    for (int n = 0; n < kColumns; n += 16) {
      b.template load<false>(right, n + lane() % 8 + lane() / 16 * 8, k + (lane() & 8));
      add_terms(c.parts[0] + n / 8, 1, left, right);
    }
  }
}

/// c += weights b
template <int kColumns, int kDepth, int kWidth>
__forceinline__ void start_product(Block<16, kColumns>& c, const Block<16, kDepth>& weights,
                                   TileOfParts<kWidth, kDepth> b) {
  const WeightParts<kDepth> left(weights);
#pragma unroll
  for (int k = 0; k < kDepth; k += 16) {
#pragma unroll
    for (int n = 0; n < kColumns; n += 16) {
      uint32_t right[split::kParts][4];
      b.template load<true>(right, k + lane() % 16, n + lane() / 16 * 8);
      add_terms(c.parts[0] + n / 8, 1 / split::kScale, left.slices[k / 16], right);
    }
  }
}

struct AloneWithParts : Alone {
  template <class, int kWidth, int kCount>
  using Tile = TileOfParts<kWidth, kCount>;
};

}  // namespace mlx_like::cuda::warp

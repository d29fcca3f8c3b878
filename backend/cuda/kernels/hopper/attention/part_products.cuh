// The products of attention/part_products.cuh by four warps together.
#pragma once

#include "backend/cuda/kernels/attention/part_products.cuh"
#include "backend/cuda/kernels/hopper/block_products.cuh"

namespace mlx_like::cuda::warp {

template <int kWidth, int kCount>
using PanelsOfParts = PanelTile<bfloat16_t, kWidth, kCount, split::kParts>;

/// c = a bᵀ
template <int kColumns, int kWidth, int kCount>
__forceinline__ void start_product_with_transpose(Block<16, kColumns>& c,
                                                  PanelsOfParts<kWidth, kCount> a,
                                                  PanelsOfParts<kWidth, kColumns> b) {
  constexpr int kSlices = a.kFilled / 16;
  const int row = first_row_of_group();
  begin_products();
#pragma unroll
  for (int i = 0; i < split::kTerms * kSlices; ++i) {
    const uint64_t left = a.descriptor(row, i % kSlices * 16, split::part_of_a(i / kSlices));
    const uint64_t right = b.descriptor(0, i % kSlices * 16, split::part_of_b(i / kSlices));
    i == 0 ? group_mma_with_transpose<bfloat16_t, kColumns, false>(c.parts[0], left, right)
           : group_mma_with_transpose<bfloat16_t, kColumns, true>(c.parts[0], left, right);
  }
  commit_products();
}

/// c += weights b. It is over when this returns, since the addition is an ordinary one.
template <int kColumns, int kDepth, int kWidth>
__forceinline__ void start_product(Block<16, kColumns>& c, const Block<16, kDepth>& weights,
                                   PanelsOfParts<kWidth, kDepth> b) {
  constexpr int kSlices = kDepth / 16;
  const WeightParts<kDepth> parts(weights);
  Block<16, kColumns> product;
  begin_products();
#pragma unroll
  for (int i = 0; i < split::kTerms * kSlices; ++i) {
    const auto& left = parts.slices[i % kSlices][split::part_of_a(i / kSlices)];
    const uint64_t right = b.descriptor(i % kSlices * 16, 0, split::part_of_b(i / kSlices));
    i == 0 ? group_mma<bfloat16_t, kColumns, false>(product.parts[0], left, right)
           : group_mma<bfloat16_t, kColumns, true>(product.parts[0], left, right);
  }
  commit_products();
  finish_products<0>(product);
  c.for_each([&](int i, int j) { c(i, j) = fmaf(product(i, j), 1 / split::kScale, c(i, j)); });
}

struct InGroupsWithParts : InGroups {
  template <class, int kWidth, int kCount>
  using Tile = PanelsOfParts<kWidth, kCount>;
};

}  // namespace mlx_like::cuda::warp

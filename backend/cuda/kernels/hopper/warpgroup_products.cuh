// Products of halves by four warps together, which compute capability 9.0 alone has. They read
// their factors from shared memory themselves, and run while the warps do other work.
#pragma once

#include "backend/cuda/kernels/common/warp_products.cuh"

namespace mlx_like::cuda::warp {

/// Rows in shared memory, from a multiple of 1,024 bytes, in panels of 64 columns. The number of
/// each vector of 16 bytes within its row is xored with the row's, modulo 8.
template <class T, int kWidth, int kCount>
struct SwizzledTile {
  /// How wgmma names the part from this row, a multiple of 8, and this column, one of 16.
  __forceinline__ uint64_t descriptor(int row, int column) const {
    constexpr uint64_t kSwizzle = uint64_t{1} << 62;
    constexpr uint64_t kEightRows = 1024 / 16;
    constexpr uint32_t kPanel = kCount * 128 / 16;
    const auto start = static_cast<uint32_t>(__cvta_generic_to_shared(data)) % (1 << 18) / 16;
    const uint32_t offset = (column / 64 * kCount + row) * 8 + column % 64 / 8;
    return kSwizzle | kEightRows << 32 | (start + offset + (kPanel << 16));
  }

  T* data;
};

/// Keeps the compiler from moving a use of the block past this point.
template <int kRows, int kColumns>
__forceinline__ void pin(Block<kRows, kColumns>& block) {
  block.for_each([&](int i, int j) { asm volatile("" : "+f"(block(i, j))); });
}

__forceinline__ void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__forceinline__ void commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// For all the groups of products but the latest kPending.
template <int kPending>
__forceinline__ void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

/// The same, for products that write these blocks.
template <int kPending, class... Blocks>
__forceinline__ void finish_products(Blocks&... blocks) {
  wait_for_products<kPending>();
  (pin(blocks), ...);
}

}  // namespace mlx_like::cuda::warp

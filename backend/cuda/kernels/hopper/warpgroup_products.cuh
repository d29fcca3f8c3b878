// The products of warp_products.cuh by four warps together, which compute capability 9.0 alone has.
// They read their factors from shared memory themselves, and run while the warps do other work.
// Elements are halves, and widths and counts are multiples of 64.
#pragma once

#include "backend/cuda/kernels/common/warp_products.cuh"

namespace mlx_like::cuda::warp {

/// Rows in shared memory, from a multiple of 1,024 bytes, in panels of 64 columns. The number of
/// each vector of 16 bytes within its row is xored with the row's, modulo 8.
template <class T, int kWidth, int kCount>
struct SwizzledTile {
  static constexpr int kFilled = kWidth;
  static constexpr int kSize = kCount * kWidth;

  template <int kThreads>
  __forceinline__ void start_copy(const T* rows, int64_t stride, int count) const {
    constexpr int kDown = kThreads / 8;
    static_assert(kCount % kDown == 0 && kWidth % 64 == 0);
    const int first_row = threadIdx.x / 8;
    const T* from = rows + first_row * stride + threadIdx.x % 8 * 8;
    T* const to = data + first_row * 64 + (threadIdx.x ^ first_row) % 8 * 8;
#pragma unroll
    for (int row = 0; row < kCount; row += kDown, from += kDown * stride) {
#pragma unroll
      for (int column = 0; column < kWidth; column += 64) {
        copy_async<16>(to + column * kCount + row * 64, from + column,
                       first_row + row < count ? 16 : 0);
      }
    }
  }

  /// How wgmma names the part from this row, a multiple of 8, and this column, one of 16.
  __forceinline__ uint64_t descriptor(int row, int column) const {
    constexpr uint64_t kSwizzle = uint64_t{1} << 62;
    constexpr uint64_t kEightRows = 1024 / 16;
    const auto start = static_cast<uint32_t>(__cvta_generic_to_shared(data)) % (1 << 18) / 16;
    const uint32_t offset = (column / 64 * kCount + row) * 8 + column % 64 / 8;
    return kSwizzle | kEightRows << 32 | (start + offset + static_cast<uint32_t>(kEightRows << 16));
  }

  T* data;
};

#define MLX_LIKE_FOUR(c) "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
#define MLX_LIKE_WGMMA(type, factors, ...)                                                        \
  asm volatile(                                                                                   \
      "wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type                                 \
      " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "                  \
      "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, " factors \
      ";"                                                                                         \
      : MLX_LIKE_FOUR(c[0]), MLX_LIKE_FOUR(c[1]), MLX_LIKE_FOUR(c[2]), MLX_LIKE_FOUR(c[3]),       \
        MLX_LIKE_FOUR(c[4]), MLX_LIKE_FOUR(c[5]), MLX_LIKE_FOUR(c[6]), MLX_LIKE_FOUR(c[7])        \
      : __VA_ARGS__)
#define MLX_LIKE_WGMMA_OF(T, ...)              \
  if constexpr (scalar::kSame<T, float16_t>) { \
    MLX_LIKE_WGMMA("f16", __VA_ARGS__);        \
  } else {                                     \
    MLX_LIKE_WGMMA("bf16", __VA_ARGS__);       \
  }

/// c (64 × 64) = a (64 × 16) bᵀ, or += if kAdds.
template <class T, bool kAdds>
__forceinline__ void group_mma_with_transpose(float (*c)[4], uint64_t a, uint64_t b) {
  MLX_LIKE_WGMMA_OF(T, "%32, %33, %34, 1, 1, 0, 0", "l"(a), "l"(b), "n"(kAdds ? 1 : 0))
}

/// c (64 × 64) += a (64 × 16) b
template <class T>
__forceinline__ void group_mma(float (*c)[4], const uint32_t (&a)[4], uint64_t b) {
  MLX_LIKE_WGMMA_OF(T, "{%32, %33, %34, %35}, %36, 1, 1, 1, 1", "r"(a[0]), "r"(a[1]), "r"(a[2]),
                    "r"(a[3]), "l"(b))
}

#undef MLX_LIKE_WGMMA_OF
#undef MLX_LIKE_WGMMA
#undef MLX_LIKE_FOUR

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

/// c = a bᵀ
template <int kRows, int kColumns, class T, int kWidth, int kCount>
__forceinline__ void start_product_with_transpose(Block<kRows, kColumns>& c,
                                                  SwizzledTile<T, kWidth, kCount> a,
                                                  SwizzledTile<T, kWidth, kColumns> b) {
  const int first_row = __shfl_sync(kAllLanes, number() / 4, 0) * 4 * kRows;
  begin_products();
#pragma unroll
  for (int m = 0; m < kRows / 16; ++m) {
#pragma unroll
    for (int n = 0; n < kColumns; n += 64) {
#pragma unroll
      for (int k = 0; k < kWidth; k += 16) {
        const uint64_t left = a.descriptor(first_row + 64 * m, k);
        if (k == 0) {
          group_mma_with_transpose<T, false>(c.parts[m] + n / 8, left, b.descriptor(n, k));
        } else {
          group_mma_with_transpose<T, true>(c.parts[m] + n / 8, left, b.descriptor(n, k));
        }
      }
    }
  }
  commit_products();
}

/// c += a b, where `a` is rounded to the dtype of `b` first.
template <int kRows, int kWidth, int kDepth, class T>
__forceinline__ void start_product(Block<kRows, kWidth>& c, const Block<kRows, kDepth>& a,
                                   SwizzledTile<T, kWidth, kDepth> b) {
  uint32_t left[kRows / 16][kDepth / 16][4];
#pragma unroll
  for (int m = 0; m < kRows / 16; ++m) {
#pragma unroll
    for (int k = 0; k < kDepth / 16; ++k) {
      a.template round<T>(m, k, left[m][k]);
#pragma unroll
      for (uint32_t& pair : left[m][k]) asm volatile("" : "+r"(pair));
    }
  }
  pin(c);
  begin_products();
#pragma unroll
  for (int m = 0; m < kRows / 16; ++m) {
#pragma unroll
    for (int n = 0; n < kWidth; n += 64) {
#pragma unroll
      for (int k = 0; k < kDepth; k += 16) {
        group_mma<T>(c.parts[m] + n / 8, left[m][k / 16], b.descriptor(k, n));
      }
    }
  }
  commit_products();
}

/// As `Alone`.
struct InGroups {
  template <class T, int kWidth, int kCount>
  using Tile = SwizzledTile<T, kWidth, kCount>;

  static __forceinline__ void wait_for_tiles() {
    wait_for_copies();
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
  }

  template <int kPending, class... Blocks>
  static __forceinline__ void finish(Blocks&... blocks) {
    wait_for_products<kPending>();
    (pin(blocks), ...);
  }
};

}  // namespace mlx_like::cuda::warp

// The products of warp_products.cuh by four warps together, each with 16 rows.
#pragma once

#include "backend/cuda/kernels/hopper/warpgroup_products.cuh"

namespace mlx_like::cuda::warp {

/// Rows of halves that are filled up with zeros to whole panels. With several parts, each lies so.
template <class T, int kWidth, int kCount, int kParts = 1>
struct PanelTile {
  static constexpr int kFilled = (kWidth + 15) / 16 * 16;
  static constexpr int kPanels = (kWidth + 63) / 64;
  static constexpr int kSize = kParts * kPanels * kCount * 64;

  uint64_t descriptor(int row, int column, int part = 0) const {
    return SwizzledTile<T, kSize / kCount, kCount>{data}.descriptor(row,
                                                                    part * kPanels * 64 + column);
  }

  T* data;
};

// The instruction names each of its registers, so each count of columns has a text of its own.
// clang-format off
#define MLX_LIKE_TEXT_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define MLX_LIKE_TEXT_32 MLX_LIKE_TEXT_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define MLX_LIKE_TEXT_48 MLX_LIKE_TEXT_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define MLX_LIKE_TEXT_64 MLX_LIKE_TEXT_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define MLX_LIKE_TEXT_80 MLX_LIKE_TEXT_64 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define MLX_LIKE_TEXT_96 MLX_LIKE_TEXT_80 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define MLX_LIKE_TEXT_112 MLX_LIKE_TEXT_96 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define MLX_LIKE_TEXT_128 MLX_LIKE_TEXT_112 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define MLX_LIKE_PART(i) "+f"(c[i][0]), "+f"(c[i][1]), "+f"(c[i][2]), "+f"(c[i][3])
#define MLX_LIKE_PARTS_16 MLX_LIKE_PART(0), MLX_LIKE_PART(1)
#define MLX_LIKE_PARTS_32 MLX_LIKE_PARTS_16, MLX_LIKE_PART(2), MLX_LIKE_PART(3)
#define MLX_LIKE_PARTS_48 MLX_LIKE_PARTS_32, MLX_LIKE_PART(4), MLX_LIKE_PART(5)
#define MLX_LIKE_PARTS_64 MLX_LIKE_PARTS_48, MLX_LIKE_PART(6), MLX_LIKE_PART(7)
#define MLX_LIKE_PARTS_80 MLX_LIKE_PARTS_64, MLX_LIKE_PART(8), MLX_LIKE_PART(9)
#define MLX_LIKE_PARTS_96 MLX_LIKE_PARTS_80, MLX_LIKE_PART(10), MLX_LIKE_PART(11)
#define MLX_LIKE_PARTS_112 MLX_LIKE_PARTS_96, MLX_LIKE_PART(12), MLX_LIKE_PART(13)
#define MLX_LIKE_PARTS_128 MLX_LIKE_PARTS_112, MLX_LIKE_PART(14), MLX_LIKE_PART(15)
/// Each count of columns, and the numbers of the operands that follow its sums.
#define MLX_LIKE_FOR_COLUMNS(X)                                   \
  X(16, 8, 9, 10, 11, 12, 13)     X(32, 16, 17, 18, 19, 20, 21)   \
  X(48, 24, 25, 26, 27, 28, 29)   X(64, 32, 33, 34, 35, 36, 37)   \
  X(80, 40, 41, 42, 43, 44, 45)   X(96, 48, 49, 50, 51, 52, 53)   \
  X(112, 56, 57, 58, 59, 60, 61)  X(128, 64, 65, 66, 67, 68, 69)
#define MLX_LIKE_TYPED(columns, type, factors, ...)                                    \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." type "." type   \
               " {" MLX_LIKE_TEXT_##columns "}, " factors ";"                          \
               : MLX_LIKE_PARTS_##columns : __VA_ARGS__, "n"(kAdds ? 1 : 0));
#define MLX_LIKE_PRODUCT(columns, ...)                                                 \
  if constexpr (kColumns == columns && scalar::kSame<T, float16_t>)                    \
    MLX_LIKE_TYPED(columns, "f16", __VA_ARGS__)                                        \
  if constexpr (kColumns == columns && scalar::kSame<T, bfloat16_t>)                   \
    MLX_LIKE_TYPED(columns, "bf16", __VA_ARGS__)
#define MLX_LIKE_OF_TILES(columns, left, right, adds, ...)                             \
  MLX_LIKE_PRODUCT(columns, "%" #left ", %" #right ", %" #adds ", 1, 1, 0, 0", "l"(a), "l"(b))
#define MLX_LIKE_OF_REGISTERS(columns, a0, a1, a2, a3, right, adds)                    \
  MLX_LIKE_PRODUCT(columns,                                                            \
                   "{%" #a0 ", %" #a1 ", %" #a2 ", %" #a3 "}, %" #right ", %" #adds ", 1, 1, 1", \
                   "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b))
// clang-format on

inline constexpr int kMostColumns = 128;

/// c (64 × kColumns) = a (64 × 16) bᵀ, or += if kAdds.
template <class T, int kColumns, bool kAdds>
__forceinline__ void group_mma_with_transpose(float (*c)[4], uint64_t a, uint64_t b) {
  static_assert(kColumns % 16 == 0 && kColumns <= kMostColumns);
  MLX_LIKE_FOR_COLUMNS(MLX_LIKE_OF_TILES)
}

/// c (64 × kColumns) = a (64 × 16) b, or += if kAdds.
template <class T, int kColumns, bool kAdds>
__forceinline__ void group_mma(float (*c)[4], const uint32_t (&a)[4], uint64_t b) {
  static_assert(kColumns % 16 == 0 && kColumns <= kMostColumns);
  MLX_LIKE_FOR_COLUMNS(MLX_LIKE_OF_REGISTERS)
}

/// The first of the 64 rows that the warp's group has, in a register that all its lanes share.
__forceinline__ int first_row_of_group() { return __shfl_sync(kAllLanes, number() / 4, 0) * 64; }

/// c = a bᵀ
template <int kColumns, class T, int kWidth, int kCount>
__forceinline__ void start_product_with_transpose(Block<16, kColumns>& c,
                                                  PanelTile<T, kWidth, kCount> a,
                                                  PanelTile<T, kWidth, kColumns> b) {
  const int row = first_row_of_group();
  begin_products();
  group_mma_with_transpose<T, kColumns, false>(c.parts[0], a.descriptor(row, 0),
                                               b.descriptor(0, 0));
#pragma unroll
  for (int k = 16; k < kWidth; k += 16) {
    group_mma_with_transpose<T, kColumns, true>(c.parts[0], a.descriptor(row, k),
                                                b.descriptor(0, k));
  }
  commit_products();
}

/// A block as the first factor of a product of halves.
template <class T, int kDepth>
struct Rounded {
  __forceinline__ explicit Rounded(const Block<16, kDepth>& block) {
#pragma unroll
    for (int k = 0; k < kDepth / 16; ++k) {
      block.template round<T>(0, k, slices[k]);
#pragma unroll
      for (uint32_t& pair : slices[k]) asm volatile("" : "+r"(pair));
    }
  }

  uint32_t slices[kDepth / 16][4];
};

/// c += a b
template <int kColumns, int kDepth, class T, int kWidth>
__forceinline__ void start_product(Block<16, kColumns>& c, const Rounded<T, kDepth>& a,
                                   PanelTile<T, kWidth, kDepth> b) {
  constexpr int kLeft = kColumns < kMostColumns ? kColumns : kMostColumns;
  pin(c);
  begin_products();
#pragma unroll
  for (int k = 0; k < kDepth; k += 16) {
    group_mma<T, kLeft, true>(c.parts[0], a.slices[k / 16], b.descriptor(k, 0));
    if constexpr (kLeft < kColumns) {
      group_mma<T, kColumns - kLeft, true>(c.parts[0] + kLeft / 8, a.slices[k / 16],
                                           b.descriptor(k, kLeft));
    }
  }
  commit_products();
}

template <int kColumns, int kDepth, class T, int kWidth>
__forceinline__ void start_product(Block<16, kColumns>& c, const Block<16, kDepth>& a,
                                   PanelTile<T, kWidth, kDepth> b) {
  start_product(c, Rounded<T, kDepth>(a), b);
}

/// As `Alone`.
struct InGroups {
  template <class T, int kWidth, int kCount>
  using Tile = PanelTile<T, kWidth, kCount>;

  template <int kPending, class... Blocks>
  static __forceinline__ void finish(Blocks&... blocks) {
    finish_products<kPending>(blocks...);
  }
};

}  // namespace mlx_like::cuda::warp

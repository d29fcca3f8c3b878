// Products of 64 lines of weights in the registers of four warps, by rows of x in shared memory.
#pragma once

#include "backend/cuda/kernels/hopper/warpgroup_products.cuh"

namespace mlx_like::cuda::projection {

// The instruction names each of its registers, so each height has a text of its own.
// clang-format off
#define MLX_LIKE_NAMES_32 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define MLX_LIKE_NAMES_64 \
  MLX_LIKE_NAMES_32       \
      ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define MLX_LIKE_NAMES_96 \
  MLX_LIKE_NAMES_64       \
      ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define MLX_LIKE_NAMES_128 \
  MLX_LIKE_NAMES_96        \
      ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define MLX_LIKE_NAMES_256 \
  MLX_LIKE_NAMES_128       \
      ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81" \
      ", %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98, %99" \
      ", %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, %112, %113" \
      ", %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
// clang-format on
#define MLX_LIKE_SUMS_8(i) "+f"(c[i][0]), "+f"(c[i][1]), "+f"(c[i][2]), "+f"(c[i][3])
#define MLX_LIKE_SUMS_16(i) MLX_LIKE_SUMS_8(i), MLX_LIKE_SUMS_8(i + 1)
#define MLX_LIKE_SUMS_32(i) MLX_LIKE_SUMS_16(i), MLX_LIKE_SUMS_16(i + 2)
#define MLX_LIKE_SUMS_64(i) MLX_LIKE_SUMS_32(i), MLX_LIKE_SUMS_32(i + 4)
#define MLX_LIKE_SUMS_96(i) MLX_LIKE_SUMS_64(i), MLX_LIKE_SUMS_32(i + 8)
#define MLX_LIKE_SUMS_128(i) MLX_LIKE_SUMS_64(i), MLX_LIKE_SUMS_64(i + 8)
#define MLX_LIKE_SUMS_256(i) MLX_LIKE_SUMS_128(i), MLX_LIKE_SUMS_128(i + 16)
#define MLX_LIKE_WGMMA(height, type, factors)                                       \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #height "k16.f32." type "." type \
               " {" MLX_LIKE_NAMES_##height "}, " factors ", 1, 1, 1, 0;"           \
               : MLX_LIKE_SUMS_##height(0)                                          \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b))
#define MLX_LIKE_HEIGHT(height, factors)                           \
  if constexpr (kHeight == height && scalar::kSame<T, float16_t>)  \
    MLX_LIKE_WGMMA(height, "f16", factors);                        \
  if constexpr (kHeight == height && scalar::kSame<T, bfloat16_t>) \
  MLX_LIKE_WGMMA(height, "bf16", factors)

/// c (64 × kHeight) += a (64 × 16) bᵀ
template <class T, int kHeight>
__forceinline__ void add_product(float (*c)[4], const uint32_t (&a)[4], uint64_t b) {
  static_assert((kHeight % 32 == 0 && kHeight <= 128) || kHeight == 256);
  MLX_LIKE_HEIGHT(32, "{%16, %17, %18, %19}, %20");
  MLX_LIKE_HEIGHT(64, "{%32, %33, %34, %35}, %36");
  MLX_LIKE_HEIGHT(96, "{%48, %49, %50, %51}, %52");
  MLX_LIKE_HEIGHT(128, "{%64, %65, %66, %67}, %68");
  MLX_LIKE_HEIGHT(256, "{%128, %129, %130, %131}, %132");
}

/// The products over 32 of k from `column` on count by half of that and then by slab. This unpacks
/// the weights of two, and starts them as one group. A loop must start at least two groups in each
/// round, or the next round overwrites weights that the products still read.
template <int kRows, int kSlabs, int kRoom, class T, int kWidth, int kCount>
__forceinline__ void start_two_products(float (&sums)[kSlabs][kRoom][4], const auto& weights,
                                        int first, warp::SwizzledTile<T, kWidth, kCount> x,
                                        int column) {
  uint32_t a[2][4];
#pragma unroll
  for (int i = first; i < first + 2; ++i) weights.unpack(a[i % 2], i % kSlabs, i / kSlabs);
#pragma unroll
  for (int i = 0; i < 8; ++i) asm volatile("" : "+r"(a[i / 4][i % 4]));
  warp::begin_products();
#pragma unroll
  for (int i = first; i < first + 2; ++i) {
    add_product<T, kRows>(sums[i % kSlabs], a[i % 2], x.descriptor(0, column + i / kSlabs * 16));
  }
  warp::commit_products();
}

/// Keeps the compiler from moving a use of the sums past this point.
template <int kSlabs, int kRoom>
__forceinline__ void pin(float (&sums)[kSlabs][kRoom][4]) {
#pragma unroll
  for (int i = 0; i < 4 * kRoom * kSlabs; ++i) {
    asm volatile("" : "+f"(sums[i / (4 * kRoom)][i / 4 % kRoom][i % 4]));
  }
}

}  // namespace mlx_like::cuda::projection

// Products of small matrices by one warp: halves on tensor cores, and floats on FMAs.
#pragma once

#include "backend/cuda/kernels/common/async_copy.cuh"
#include "backend/cuda/kernels/common/parameters.h"
#include "mlx_like/base/scalar_traits.h"

namespace mlx_like::cuda::warp {

inline constexpr uint32_t kAllLanes = 0xFFFFFFFF;

__forceinline__ int lane() { return threadIdx.x % kWarpSize; }
__forceinline__ int number() { return threadIdx.x / kWarpSize; }
/// Four neighbouring lanes are a quad, and hold the same rows.
__forceinline__ int quad() { return lane() / 4; }
__forceinline__ int in_quad() { return threadIdx.x % 4; }

/// True in one lane of the warp, all of which ask.
__forceinline__ bool is_elected() {
#if __CUDA_ARCH__ >= 900
  uint32_t is_chosen;
  asm volatile("{ .reg .pred chosen; elect.sync _|chosen, -1; selp.u32 %0, 1, 0, chosen; }"
               : "=r"(is_chosen));
  return is_chosen != 0;
#else
  return lane() == 0;
#endif
}

/// Over the lanes whose numbers differ from this one's only in the bits from kLow up to kHigh.
template <int kLow, int kHigh>
__forceinline__ float sum_across(float value) {
#pragma unroll
  for (int bit = kLow; bit < kHigh; bit *= 2) value += __shfl_xor_sync(kAllLanes, value, bit);
  return value;
}

template <int kLow, int kHigh>
__forceinline__ float max_across(float value) {
#pragma unroll
  for (int bit = kLow; bit < kHigh; bit *= 2) {
    value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, bit));
  }
  return value;
}

template <class T>
__forceinline__ uint32_t pair_of(float low, float high) {
  uint32_t pair;
  if constexpr (scalar::kSame<T, float16_t>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

/// c (16 × 8) += a (16 × 16) b (16 × 8), in the fragments of mma.m16n8k16.
template <class T>
__forceinline__ void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  if constexpr (scalar::kSame<T, float16_t>) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  } else {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  }
}

/// Four matrices of 8 × 8 halves. Lane i names row i % 8 of matrix i / 8.
template <bool kTransposes>
__forceinline__ void load_matrices(uint32_t (&to)[4], const void* row) {
  const auto from = static_cast<uint32_t>(__cvta_generic_to_shared(row));
  if constexpr (kTransposes) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(from));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(from));
  }
}

/// Rows in shared memory. Halves are filled up with zeros to the 16 that one product takes, and
/// each row is followed by 16 bytes more, so that eight rows in turn start in different banks.
template <class T, int kWidth, int kCount>
struct Tile {
  static constexpr int kVector = 16 / sizeof(T);
  static constexpr int kFilled = sizeof(T) == 2 ? (kWidth + 15) / 16 * 16 : kWidth;
  static constexpr int kPitch = kFilled + kVector;
  static constexpr int kSize = kCount * kPitch;

  T* at(int row, int column = 0) const { return data + row * kPitch + column; }

  /// All the block's threads start to copy the rows, of which those from `count` on are zeros.
  template <int kThreads>
  __forceinline__ void start_copy(const T* rows, int64_t stride, int count) const {
    constexpr int kAcross = 8;
    constexpr int kDown = kThreads / kAcross;
    static_assert(kCount % kDown == 0);
    const int first_row = threadIdx.x / kAcross;
    const int first_column = threadIdx.x % kAcross * kVector;
    const T* from = rows + first_row * stride + first_column;
    T* const to = at(first_row, first_column);
#pragma unroll
    for (int row = 0; row < kCount; row += kDown, from += kDown * stride) {
#pragma unroll
      for (int column = 0; column < kFilled; column += kAcross * kVector) {
        const bool is_edge = column + kAcross * kVector > kWidth;
        if (is_edge && first_column + column >= kFilled) continue;
        const bool exists = first_row + row < count && (!is_edge || first_column + column < kWidth);
        copy_async<16>(to + row * kPitch + column, from + column, exists ? 16 : 0);
      }
    }
  }

  T* data;
};

/// A warp's part of a matrix, in its registers. Four warps in turn have 16 rows each of every 64,
/// as wgmma wants them. Each lane has two of those rows, and two columns of every 8.
template <int kRows, int kColumns>
struct Block {
  static constexpr int kOwnRows = kRows / 8;
  static constexpr int kOwnColumns = kColumns / 4;

  /// From the warp's first row to its last.
  static constexpr int kSpan = 4 * kRows - 49;

  static int first_row() { return number() / 4 * 4 * kRows + number() % 4 * 16; }
  /// Which row is this lane's i-th, counted from the warp's first, and which column its j-th.
  static int row(int i) { return i / 2 * 64 + i % 2 * 8 + quad(); }
  static int column(int j) { return j / 2 * 8 + j % 2 + 2 * in_quad(); }

  float& operator()(int i, int j) { return parts[i / 2][j / 2][i % 2 * 2 + j % 2]; }
  float operator()(int i, int j) const { return parts[i / 2][j / 2][i % 2 * 2 + j % 2]; }

  template <class Visit>
  static __forceinline__ void for_each(const Visit& visit) {
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
#pragma unroll
      for (int j = 0; j < kOwnColumns; ++j) visit(i, j);
    }
  }

  /// Sixteen columns from 16 k on, of the m-th 16 rows, as the first factor of a product of halves.
  template <class T>
  __forceinline__ void round(int m, int k, uint32_t (&to)[4]) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float* const two = parts[m][2 * k + i / 2] + i % 2 * 2;
      to[i] = pair_of<T>(two[0], two[1]);
    }
  }

  /// Writes this lane's part of its i-th row, times a factor.
  template <int kWidth, class T>
  __forceinline__ void store_row(int i, float factor, T* to) const {
    to += column(0);
#pragma unroll
    for (int j = 0; j < kWidth / 4; j += 2) {
      const float low = (*this)(i, j) * factor;
      const float high = (*this)(i, j + 1) * factor;
      if constexpr (sizeof(T) == 2) {
        *reinterpret_cast<uint32_t*>(to + 4 * j) = pair_of<T>(low, high);
      } else {
        *reinterpret_cast<float2*>(to + 4 * j) = {low, high};
      }
    }
  }

  float parts[kRows / 16][kColumns / 8][4];
};

__forceinline__ float add_dot(float sum, float4 a, float4 b) {
  return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
}

/// c = a bᵀ
template <int kRows, int kColumns, class T, int kWidth, int kCount>
__forceinline__ void start_product_with_transpose(Block<kRows, kColumns>& c,
                                                  Tile<T, kWidth, kCount> a,
                                                  Tile<T, kWidth, kColumns> b) {
  c = {};
  a.data = a.at(c.first_row());
  if constexpr (sizeof(T) == 2) {
    a.data = a.at(lane() % 16, lane() / 16 * 8);
    b.data = b.at(lane() % 8 + lane() / 16 * 8, lane() & 8);
#pragma unroll
    for (int k = 0; k < a.kFilled; k += 16) {
      uint32_t left[kRows / 16][4];
#pragma unroll
      for (int m = 0; m < kRows / 16; ++m) load_matrices<false>(left[m], a.at(64 * m, k));
#pragma unroll
      for (int n = 0; n < kColumns / 8; n += 2) {
        uint32_t right[4];
        load_matrices<false>(right, b.at(8 * n, k));
#pragma unroll
        for (int m = 0; m < kRows / 16; ++m) {
          mma<T>(c.parts[m][n], left[m], right[0], right[1]);
          mma<T>(c.parts[m][n + 1], left[m], right[2], right[3]);
        }
      }
    }
  } else {
#pragma unroll 2
    for (int k = 0; k < kWidth; k += 4) {
      c.for_each([&](int i, int j) {
        c(i, j) = add_dot(c(i, j), *reinterpret_cast<const float4*>(a.at(c.row(i), k)),
                          *reinterpret_cast<const float4*>(b.at(c.column(j), k)));
      });
    }
  }
}

/// c += a b, where `a` is rounded to the dtype of `b` first.
template <int kRows, int kColumns, int kDepth, class T, int kWidth>
__forceinline__ void start_product(Block<kRows, kColumns>& c, const Block<kRows, kDepth>& a,
                                   Tile<T, kWidth, kDepth> b) {
  if constexpr (sizeof(T) == 2) {
    b.data = b.at(lane() % 16, lane() / 16 * 8);
#pragma unroll
    for (int k = 0; k < kDepth / 16; ++k) {
      uint32_t left[kRows / 16][4];
#pragma unroll
      for (int m = 0; m < kRows / 16; ++m) a.template round<T>(m, k, left[m]);
#pragma unroll
      for (int n = 0; n < kColumns / 8; n += 2) {
        uint32_t right[4];
        load_matrices<true>(right, b.at(16 * k, 8 * n));
#pragma unroll
        for (int m = 0; m < kRows / 16; ++m) {
          mma<T>(c.parts[m][n], left[m], right[0], right[1]);
          mma<T>(c.parts[m][n + 1], left[m], right[2], right[3]);
        }
      }
    }
  } else {
#pragma unroll 1
    for (int owner = 0; owner < 4; ++owner) {
#pragma unroll
      for (int k = 0; k < a.kOwnColumns; ++k) {
        float left[kRows / 8];
#pragma unroll
        for (int i = 0; i < c.kOwnRows; ++i) left[i] = __shfl_sync(kAllLanes, a(i, k), owner, 4);
        const float* const right = b.at(k / 2 * 8 + k % 2 + 2 * owner, c.column(0));
#pragma unroll
        for (int j = 0; j < c.kOwnColumns; j += 2) {
          const float2 two = *reinterpret_cast<const float2*>(right + 4 * j);
#pragma unroll
          for (int i = 0; i < c.kOwnRows; ++i) {
            c(i, j) = fmaf(left[i], two.x, c(i, j));
            c(i, j + 1) = fmaf(left[i], two.y, c(i, j + 1));
          }
        }
      }
    }
  }
}

/// How a kernel multiplies, where each warp does so alone. Such a product ends as it starts.
struct Alone {
  template <class T, int kWidth, int kCount>
  using Tile = warp::Tile<T, kWidth, kCount>;

  /// Waits for all the products that have started but the latest kPending. They write these blocks.
  template <int kPending, class... Blocks>
  static void finish(Blocks&...) {}
};

}  // namespace mlx_like::cuda::warp

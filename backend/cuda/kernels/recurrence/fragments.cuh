// What the chunked kernels need of tensor cores, beyond common/warp_products.cuh.
#pragma once

#include "backend/cuda/kernels/common/warp_products.cuh"
#include "backend/cuda/kernels/recurrence/parameters.h"

namespace mlx_like::cuda::recurrence {

extern __shared__ float4 chunk_memory[];

/// In shared memory, with a row for each token of a chunk.
template <int kColumns>
using Tile = warp::Tile<bfloat16_t, kColumns, kChunkLength>;
using Square = Tile<kChunkLength>;

struct alignas(16) WideSquare {
  float at[kChunkLength][kChunkLength + 4];
};

/// Loads the four quarters of 16 × 16 elements, column by column.
template <bool kTransposes, int kColumns>
__forceinline__ void load_down(uint32_t (&to)[4], Tile<kColumns> tile, int row, int column) {
  warp::load_matrices<kTransposes>(
      to, tile.at(row + warp::lane() % 16, column + warp::lane() / 16 * 8));
}

/// The same row by row.
template <bool kTransposes, int kColumns>
__forceinline__ void load_across(uint32_t (&to)[4], Tile<kColumns> tile, int row, int column) {
  warp::load_matrices<kTransposes>(
      to, tile.at(row + warp::lane() % 8 + warp::lane() / 16 * 8, column + (warp::lane() & 8)));
}

/// The two products of a first factor with 16 columns of a second.
__forceinline__ void add_product(float (*c)[4], const uint32_t (&a)[4], const uint32_t (&b)[4]) {
  warp::mma<bfloat16_t>(c[0], a, b[0], b[1]);
  warp::mma<bfloat16_t>(c[1], a, b[2], b[3]);
}

/// Of 8 × 8 halves, of which each lane has a pair.
__forceinline__ uint32_t transposed(uint32_t pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

__forceinline__ float2 widened(uint32_t pair) {
  return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xFFFF0000)};
}

/// The parts of a square, of 16 × 8 each.
using SquareSums = float[2][4][4];

__forceinline__ void spread(const SquareSums& sums, WideSquare& to) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      const float* const two = sums[i / 2][n] + i % 2 * 2;
      float* const place = &to.at[8 * i + warp::quad()][8 * n + 2 * warp::in_quad()];
      *reinterpret_cast<float2*>(place) = {two[0], two[1]};
    }
  }
}

}  // namespace mlx_like::cuda::recurrence

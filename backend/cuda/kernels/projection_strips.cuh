// A few rows of halves times weights that lie along k, at the speed of memory.
//
// A block makes a strip of 16 · kColumnTiles columns, and its warps share out k. The weights are
// the tensor cores' 16-row operand. A sum may take its terms in any order, so each lane loads a run
// of consecutive weights and the same run of x, and no operand passes through shared memory.
//
// blockIdx: the strip, the group of 8 · kRowTiles rows, the product.
#pragma once

#include "backend/cuda/kernels/order.cuh"
#include "backend/cuda/kernels/projection_weights.cuh"

namespace mlx_like::cuda::projection {

/// A warp has kSteps chunks of each of its lanes' columns in flight.
template <class F, class Out, int kRowTiles, int kColumnTiles, int kSteps>
struct Strip {
  using T = typename F::Type;
  static constexpr int kCount = lane_chunk(F::kBits, F::kGroupSize);
  static constexpr int kRows = 8 * kRowTiles;
  static constexpr int kColumns = 16 * kColumnTiles;
  static constexpr int kPitch = kColumns + kStripPadding;
  using Chunk = typename F::template Chunk<kCount>;

  static int64_t first_column() { return int64_t{blockIdx.x} * kColumns; }

  static __forceinline__ void prefetch_weights(const Parameters& p) {
    if (p.prefetched == 0 || blockIdx.y != 0) return;
    const auto fetch = [](const void* from, uint32_t bytes) {
#pragma unroll 1
      for (uint32_t i = warp::lane() * kPrefetchBytes; i < bytes; i += kWarpSize * kPrefetchBytes) {
        prefetch(static_cast<const char*>(from) + i);
      }
    };
    const auto count = static_cast<uint32_t>(p.prefetched);
    const int columns = min(p.n - first_column(), int64_t{kColumns});
#pragma unroll 1
    for (int j = warp::number(); j < columns; j += blockDim.x / kWarpSize) {
      const typename F::Line line(p, (first_column() + j) * p.n_stride);
      fetch(line.codes, count / 8 * F::kBits);
      if constexpr (!F::kIsDense) fetch(line.scales, count / F::kGroupSize * sizeof(*line.scales));
      if constexpr (F::kIsAffine) fetch(line.biases, count / F::kGroupSize * sizeof(T));
    }
  }

  static __forceinline__ void run(const Parameters& p) {
    const Product<T> product(p, blockIdx.z);
    const int first_row = blockIdx.y * kRows;
    const int rows = min(static_cast<int>(p.m) - first_row, kRows);
    const auto chunks = static_cast<uint32_t>(p.k) / kCount;
    typename F::Line lines[2 * kColumnTiles];
#pragma unroll
    for (int j = 0; j < 2 * kColumnTiles; ++j) {
      const int64_t column = min(first_column() + 8 * j + warp::quad(), p.n - 1);
      lines[j] = {p, static_cast<uint64_t>(product.first_weight + column * p.n_stride)};
    }
    // A row past the end repeats the last one, and its sums are dropped.
    const Words<4>* inputs[kRowTiles];
#pragma unroll
    for (int i = 0; i < kRowTiles; ++i) {
      const int row = first_row + min(8 * i + warp::quad(), rows - 1);
      inputs[i] = reinterpret_cast<const Words<4>*>(product.x + row * p.k);
    }

    float sums[kRowTiles][kColumnTiles][4] = {};
    uint32_t first = warp::number() * 4 * kSteps;
#pragma unroll 1
    for (; first + 4 * kSteps <= chunks; first += blockDim.x / kWarpSize * 4 * kSteps) {
      add_steps<kSteps>(sums, lines, inputs, first + warp::in_quad(), true);
    }
#pragma unroll 1
    for (; first < chunks; first += 4) {
      const uint32_t number = first + warp::in_quad();
      add_steps<1>(sums, lines, inputs, number, number < chunks);
    }
    write(p, sums, product.first_row + first_row, rows);
  }

 private:
  static constexpr int kPrefetchBytes = 64;

  template <int kTaken>
  static __forceinline__ void add_steps(float (&sums)[kRowTiles][kColumnTiles][4],
                                        const typename F::Line (&lines)[2 * kColumnTiles],
                                        const Words<4>* const (&inputs)[kRowTiles], uint32_t first,
                                        bool exists) {
    Chunk weights[kTaken][2 * kColumnTiles] = {};
#pragma unroll
    for (int step = 0; step < kTaken; ++step) {
#pragma unroll
      for (int j = 0; j < 2 * kColumnTiles; ++j) {
        if (exists) weights[step][j].load(lines[j], first, 4 * step);
      }
    }
#pragma unroll
    for (int step = 0; step < kTaken; ++step) {
#pragma unroll
      for (int vector = 0; vector < kCount / 8; ++vector) {
        Words<4> x[kRowTiles] = {};
#pragma unroll
        for (int i = 0; i < kRowTiles; ++i) {
          if (exists) x[i] = (inputs[i] + first * (kCount / 8))[step * (kCount / 2) + vector];
        }
#pragma unroll
        for (int j = 0; j < kColumnTiles; ++j) {
          const Chunk& upper = weights[step][2 * j];
          const Chunk& lower = weights[step][2 * j + 1];
#pragma unroll
          for (int half = 0; half < 4; half += 2) {
            const int at = 4 * vector + half;
            const uint32_t a[4] = {upper.pair(at), lower.pair(at), upper.pair(at + 1),
                                   lower.pair(at + 1)};
#pragma unroll
            for (int i = 0; i < kRowTiles; ++i) {
              warp::mma<T>(sums[i][j], a, x[i].at[half], x[i].at[half + 1]);
            }
          }
        }
      }
    }
  }

  /// Adds the warps' sums, in their order.
  static __forceinline__ void write(const Parameters& p,
                                    const float (&sums)[kRowTiles][kColumnTiles][4],
                                    int64_t first_row, int rows) {
    extern __shared__ float partial[];
    float* const own =
        partial + (warp::number() * kRows + 2 * warp::in_quad()) * kPitch + warp::quad();
#pragma unroll
    for (int i = 0; i < kRowTiles; ++i) {
#pragma unroll
      for (int j = 0; j < 4 * kColumnTiles; ++j) {
        own[(8 * i + j % 2) * kPitch + j / 2 * 8] = sums[i][j / 4][j % 4];
      }
    }
    __syncthreads();
#pragma unroll 1
    for (uint32_t place = threadIdx.x; place < rows * kColumns; place += blockDim.x) {
      const float* const terms = partial + place / kColumns * kPitch + place % kColumns;
      float total = 0;
#pragma unroll 4
      for (int i = 0; i < blockDim.x / kWarpSize; ++i) total += terms[i * kRows * kPitch];
      const int64_t column = first_column() + place % kColumns;
      if (column < p.n)
        static_cast<Out*>(p.out)[(first_row + place / kColumns) * p.n + column] = total;
    }
  }
};

}  // namespace mlx_like::cuda::projection

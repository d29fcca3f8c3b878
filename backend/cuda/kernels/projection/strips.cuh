// A few rows of halves times weights that lie along k, at the speed of memory.
//
// A block makes a strip of 16 · kColumnTiles columns, and its warps share out k. The weights are
// the tensor cores' 16-row operand. A sum may take its terms in any order, so each lane loads a run
// of consecutive weights and the same run of x, and no operand passes through shared memory.
//
// blockIdx: the strip, the group of 8 · kRowTiles rows, the product.
#pragma once

#include "backend/cuda/kernels/projection/weights.cuh"

namespace mlx_like::cuda::projection {

/// A lane takes kCount weights of each of its columns in a step, and has kSteps of them in flight.
template <class F, class Out, int kRowTiles, int kColumnTiles, int kCount, int kSteps>
class Strip {
 public:
  /// Starts the first loads of the weights. If those are settled it may come before the wait.
  __forceinline__ explicit Strip(const Parameters& p)
      : p_(p), product_(p, blockIdx.z), rows_(min(static_cast<int>(p.m) - first_row(), kRows)) {
    find_lines(product_.first_weight);
#pragma unroll
    for (int step = 0; step < kSteps; ++step) load_weights(warp::number() * 4 * kSteps, step);
  }

  __forceinline__ void run() {
    const uint32_t stride = blockDim.x / kWarpSize * 4 * kSteps;
    uint32_t first = warp::number() * 4 * kSteps;
    const T* const x = product_.x + first_row() * p_.k;

#pragma unroll 1
    for (; first < chunks(); first += stride) {
#pragma unroll
      for (int step = 0; step < kSteps; ++step) multiply(x, first, step);
      if (first + stride >= chunks()) break;
#pragma unroll
      for (int step = 0; step < kSteps; ++step) load_weights(first + stride, step);
    }
    write(product_.first_row + first_row());
  }

 private:
  using T = typename F::Type;
  using Chunk = typename F::template Chunk<kCount>;
  static constexpr int kRows = 8 * kRowTiles;
  static constexpr int kColumns = 16 * kColumnTiles;
  static constexpr int kPitch = kColumns + kStripPadding;

  static int first_row() { return blockIdx.y * kRows; }
  static int64_t first_column() { return int64_t{blockIdx.x} * kColumns; }
  uint32_t chunks() const { return static_cast<uint32_t>(p_.k) / kCount; }

  /// A column past the end repeats the last one, and its sums are dropped.
  __forceinline__ void find_lines(int64_t first_weight) {
#pragma unroll
    for (int j = 0; j < 2 * kColumnTiles; ++j) {
      const int64_t column = min(first_column() + 8 * j + warp::quad(), p_.n - 1);
      lines_[j] = {p_, static_cast<uint64_t>(first_weight + column * p_.n_stride)};
    }
  }

  __forceinline__ void load_weights(uint32_t first, int step) {
    const uint32_t number = first + warp::in_quad();
#pragma unroll
    for (int j = 0; j < 2 * kColumnTiles; ++j) {
      weights_[step][j] = {};
      if (number + 4 * step < chunks()) weights_[step][j].load(lines_[j], number, 4 * step);
    }
  }

  __forceinline__ void multiply(const T* x, uint32_t first, int step) {
    const uint32_t number = first + warp::in_quad();
    const bool exists = number + 4 * step < chunks();
#pragma unroll
    for (int vector = 0; vector < kCount / 8; ++vector) {
      Words<4> inputs[kRowTiles] = {};
#pragma unroll
      for (int i = 0; i < kRowTiles; ++i) {
        const int row = 8 * i + warp::quad();
        const uint32_t start = (row * chunks() + number) * (kCount / 8);
        const auto* const from = reinterpret_cast<const Words<4>*>(x) + start;
        if (exists && row < rows_) inputs[i] = from[step * (kCount / 2) + vector];
      }
#pragma unroll
      for (int j = 0; j < kColumnTiles; ++j) {
        const Chunk& upper = weights_[step][2 * j];
        const Chunk& lower = weights_[step][2 * j + 1];
#pragma unroll
        for (int half = 0; half < 4; half += 2) {
          const int at = 4 * vector + half;
          const uint32_t a[4] = {upper.pair(at), lower.pair(at), upper.pair(at + 1),
                                 lower.pair(at + 1)};
#pragma unroll
          for (int i = 0; i < kRowTiles; ++i) {
            warp::mma<T>(sums_[i][j], a, inputs[i].at[half], inputs[i].at[half + 1]);
          }
        }
      }
    }
  }

  /// Adds the warps' sums, in their order.
  __forceinline__ void write(int64_t first_row) const {
    extern __shared__ float partial[];
    float* const own = partial + warp::number() * rows_ * kPitch + warp::quad();
#pragma unroll
    for (int i = 0; i < kRowTiles; ++i) {
#pragma unroll
      for (int j = 0; j < 4 * kColumnTiles; ++j) {
        const int row = 8 * i + 2 * warp::in_quad() + j % 2;
        if (row < rows_) own[row * kPitch + j / 2 * 8] = sums_[i][j / 4][j % 4];
      }
    }
    __syncthreads();
#pragma unroll 1
    for (uint32_t place = threadIdx.x; place < rows_ * kColumns; place += blockDim.x) {
      const float* const terms = partial + place / kColumns * kPitch + place % kColumns;
      float total = 0;
#pragma unroll 8
      for (int i = 0; i < blockDim.x / kWarpSize; ++i) total += terms[i * rows_ * kPitch];
      const int64_t column = first_column() + place % kColumns;
      Out* const row = static_cast<Out*>(p_.out) + (first_row + place / kColumns) * p_.n;
      if (column < p_.n) row[column] = total;
    }
  }

  const Parameters& p_;
  const Product<T> product_;
  const int rows_;
  typename F::Line lines_[2 * kColumnTiles];
  Chunk weights_[kSteps][2 * kColumnTiles];
  float sums_[kRowTiles][kColumnTiles][4] = {};
};

}  // namespace mlx_like::cuda::projection

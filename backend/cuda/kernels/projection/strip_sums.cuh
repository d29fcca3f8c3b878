// The two ways in which a warp of strips.cuh multiplies its chunks of weights by x.
//
// A step is one chunk of each of two lines in each lane: 16 lines by 4 chunks in all. The sums that
// a warp hands in lie by row and line.
#pragma once

#include "backend/cuda/kernels/common/pack.cuh"
#include "backend/cuda/kernels/projection/weights.cuh"

namespace mlx_like::cuda::projection {

/// The compiler knows that all lanes have the same, and keeps what follows from it only once.
__forceinline__ uint32_t uniform_warp() { return __shfl_sync(warp::kAllLanes, warp::number(), 0); }

/// What a block knows of x.
struct Inputs {
  const Words<4>* vectors;
  uint32_t rows, chunks;
  /// With the zeros that fill the last unit.
  uint32_t filled_chunks;
};

/// Turns each weight into a half. The tensor cores' eight columns are rows of x.
template <class F>
class WeightSums {
 public:
  static constexpr int kCount = lane_chunk(F::kBits, F::kGroupSize);
  using Chunk = typename F::template Chunk<kCount>;

  static uint32_t staged_bytes(const Inputs& /*x*/) { return 0; }

  template <int kWarps, bool kIsShared>
  __forceinline__ void start(const Inputs& x, char* /*room*/, float* partial) {
    rows_ = x.rows;
    row_ = x.vectors + (warp::quad() * x.chunks + warp::in_quad()) * kVectors;
    if constexpr (kIsShared) {
      row_ = kept_shared(row_);
    } else {
      keep(row_);
    }
    partial_ = kept_shared(partial + 2 * warp::in_quad() * kStripLines + warp::quad());
  }

  static __forceinline__ void clear(Chunk& chunk) { chunk = {}; }

  /// `exists` says whether the lane's chunk lies within k.
  __forceinline__ void add(const Chunk (&w)[2], uint32_t first_step, int further, bool exists) {
    const Words<4>* const x = row_ + first_step * (4 * kVectors) + further * (4 * kVectors);
#pragma unroll
    for (int vector = 0; vector < kVectors; ++vector) {
      Words<4> inputs = {};
      if (exists && warp::quad() < rows_) inputs = x[vector];
#pragma unroll
      for (int half = 0; half < 4; half += 2) {
        const int at = 4 * vector + half;
        const uint32_t a[4] = {w[0].pair(at), w[1].pair(at), w[0].pair(at + 1), w[1].pair(at + 1)};
        warp::mma<typename F::Type>(sums_, a, inputs.at[half], inputs.at[half + 1]);
      }
    }
  }

  __forceinline__ void hand_in(uint32_t slot) {
    float* const own = partial_ + slot * rows_ * kStripLines;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (2 * warp::in_quad() + i % 2 < rows_) own[i % 2 * kStripLines + i / 2 * 8] = sums_[i];
      sums_[i] = 0;
    }
  }

 private:
  static constexpr int kVectors = kCount / 8;

  uint32_t rows_;
  const Words<4>* row_;
  float* partial_;
  float sums_[4] = {};
};

/// Multiplies by the bare codes, and scales once a chunk: Σ x (s q + b) = s Σ x q + b Σ x. That
/// takes less than half the instructions, and rounds no weight.
///
/// Each lane of a quad has a chunk with a scale of its own, so each gets two of the tensor cores'
/// eight columns, in which the other lanes' part of x is zero. Those are the two whose sums that
/// lane ends with. It follows that there are at most two rows.
template <class F, int kRows>
class CodeSums {
 public:
  static constexpr int kCount = lane_chunk(F::kBits, F::kGroupSize);
  using Chunk = typename F::template Chunk<kCount>;

  static uint32_t staged_bytes(const Inputs& x) {
    return kStagedZeroBytes + x.filled_chunks * staged_chunk_bytes(kCount, kRows);
  }

  /// Lays x out by step, vector, chunk and row, in the order of the codes. Its chunks' sums follow.
  template <int kWarps, bool kIsShared>
  __forceinline__ void start(const Inputs& x, char* room, float* partial) {
    constexpr int kThreads = kWarps * kWarpSize;
    constexpr int kBatch = 1024 / kThreads / kRows;
    auto* const zeros = reinterpret_cast<Words<4>*>(room);
    auto* const staged = zeros + kStagedZeroBytes / 16;
    auto* const totals = reinterpret_cast<float*>(staged + x.filled_chunks * kVectors * kRows);
    if (threadIdx.x < kStagedZeroBytes / 16) zeros[threadIdx.x] = {};
#pragma unroll 1
    for (uint32_t first = uniform_warp() * kWarpSize; first < x.filled_chunks * kVectors;
         first += kBatch * kThreads) {
      Words<4> vectors[kBatch][kRows] = {};
#pragma unroll
      for (int i = 0; i < kBatch * kRows; ++i) {
        const uint32_t number = first + i / kRows * kThreads + warp::lane();
        if (number < x.chunks * kVectors)
          vectors[i / kRows][i % kRows] = x.vectors[i % kRows * x.chunks * kVectors + number];
      }
#pragma unroll
      for (int i = 0; i < kBatch * kRows; ++i) {
        if (first + i / kRows * kThreads >= x.filled_chunks * kVectors) break;
        const uint32_t number = first + i / kRows * kThreads + warp::lane();
        const Words<4>& vector = vectors[i / kRows][i % kRows];
        const float total = F::kIsAffine ? warp::sum_across<1, kVectors>(sum_of(vector)) : 0;
        const uint32_t chunk = number / kVectors;
        if (chunk >= x.filled_chunks) continue;
        staged[((chunk / 4 * kVectors + number % kVectors) * 4 + chunk % 4) * kRows + i % kRows] =
            F::in_order_of_codes(vector);
        if (F::kIsAffine && number % kVectors == 0) totals[chunk * kRows + i % kRows] = total;
      }
    }
    __syncthreads();
    const bool has_column = warp::quad() / 2 == warp::in_quad() && warp::quad() % 2 < kRows;
    // Lanes that read together find their zeros in other banks than their x.
    const uint32_t place = warp::in_quad() * kRows + warp::quad() % kRows;
    own_ = kept_shared(has_column ? staged + place : zeros + (warp::quad() / 2 * kRows ^ 4));
    step_vectors_ = kept(has_column ? 4 * kVectors * kRows : 0);
    totals_ = kept_shared(totals + warp::in_quad() * kRows);
    partial_ = kept_shared(partial + warp::in_quad() / 2 * kStripLines + warp::in_quad() % 2 * 8 +
                           warp::quad());
  }

  /// Any codes will do, since they meet zeros.
  static __forceinline__ void clear(Chunk& chunk) {
    chunk.scale = {};
    chunk.bias = {};
  }

  __forceinline__ void add(const Chunk (&w)[2], uint32_t first_step, int further, bool /*exists*/) {
    const Words<4>* const x = own_ + first_step * step_vectors_ + further * (4 * kVectors * kRows);
    float products[4] = {};
#pragma unroll
    for (int vector = 0; vector < kVectors; ++vector) {
      const Words<4> inputs = x[4 * kRows * vector];
#pragma unroll
      for (int half = 0; half < 4; half += 2) {
        const int at = 4 * vector + half;
        const uint32_t a[4] = {w[0].bare_pair(at), w[1].bare_pair(at), w[0].bare_pair(at + 1),
                               w[1].bare_pair(at + 1)};
        warp::mma<T>(products, a, inputs.at[half], inputs.at[half + 1]);
      }
    }
#pragma unroll
    for (int i = 0; i < 2 * kRows; ++i) {
      const int line = i % 2;
      const int row = i / 2;
      const float scale = F::wide_factor_of(w[line].scale) * F::kBareFactor;
      float product = products[2 * line + row];
      if constexpr (F::kIsAffine) {
        const float total = (totals_ + first_step * (4 * kRows))[further * 4 * kRows + row];
        if constexpr (F::kBareOffset != 0) product = fmaf(total, -F::kBareOffset, product);
        sums_[i] = fmaf(total, w[line].bias, sums_[i]);
      }
      sums_[i] = fmaf(product, scale, sums_[i]);
    }
  }

  /// The lanes of a quad swap sums, until each has the whole of one.
  __forceinline__ void hand_in(uint32_t slot) {
    const auto swapped = [](float first, float second, int bit) {
      const bool keeps_second = (warp::in_quad() & bit) != 0;
      return (keeps_second ? second : first) +
             __shfl_xor_sync(warp::kAllLanes, keeps_second ? first : second, bit);
    };
    const float first = swapped(sums_[0], sums_[1], 1);
    const float last = kRows == 1 ? first : swapped(sums_[2 * kRows - 2], sums_[2 * kRows - 1], 1);
    const float total = swapped(first, last, 2);
    if (warp::in_quad() / 2 < kRows) partial_[slot * kRows * kStripLines] = total;
#pragma unroll
    for (float& sum : sums_) sum = 0;
  }

 private:
  using T = typename F::Type;
  static constexpr int kVectors = kCount / 8;

  static __forceinline__ float sum_of(const Words<4>& vector) {
    const auto values = __builtin_bit_cast(Pack<T, 8>, vector);
    const auto pair = [&](int i) { return float{values[2 * i]} + float{values[2 * i + 1]}; };
    return (pair(0) + pair(1)) + (pair(2) + pair(3));
  }

  uint32_t step_vectors_;
  const Words<4>* own_;
  const float* totals_;
  float* partial_;
  float sums_[2 * kRows] = {};
};

}  // namespace mlx_like::cuda::projection

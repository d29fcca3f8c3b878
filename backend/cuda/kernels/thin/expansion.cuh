// Short sums of floats, which are rounded to halves. A warp has eight rows of the block's tile, and
// a lane one vector of each.
#pragma once

#include "backend/cuda/kernels/common/async_copy.cuh"
#include "backend/cuda/kernels/fused/ops.cuh"
#include "backend/cuda/kernels/fused/vectors.cuh"
#include "backend/cuda/kernels/thin/rows.cuh"

namespace mlx_like::cuda::thin {

/// A thread's rows and columns, and the terms that a block has in its shared memory at once.
inline constexpr int kSide = 8;

/// Some lines of a factor, at kSide places along k.
template <int kCount>
class Panel {
 public:
  /// So many threads share a line, and take turns along k.
  static constexpr int kAbreast = kExpansionThreads / kCount;
  using Share = Pack<float, kSide / kAbreast>;

  /// The line that this thread copies from.
  static int own_line() { return threadIdx.x % kCount; }

  /// Zeros stand for the terms that do not exist.
  static __forceinline__ Share load(const Factor& f, int64_t start, uint32_t k, uint32_t depth) {
    const int count = static_cast<int>(depth - k) - first_term();
    const float* from =
        static_cast<const float*>(f.elements) + start + (k + first_term()) * f.k_stride;
    Share share;
    if (kAbreast == 1 && f.k_stride == 1 && count >= kSide &&
        reinterpret_cast<uint64_t>(from) % sizeof(uint4) == 0) {
      load_vector<kSide / kAbreast>(share, 0, from);
      return share;
    }
#pragma unroll
    for (int i = 0; i < kSide; i += kAbreast, from += kAbreast * f.k_stride)
      share.set(i / kAbreast, i < count ? *from : 0.0F);
    return share;
  }

  __forceinline__ void fill(const Share& share) {
    const int line = own_line();
#pragma unroll
    for (int i = 0; i < kSide; i += kAbreast) {
      float4& four = fours_[first_term() + i][line / 4 % 2][line / kSide];
      reinterpret_cast<float*>(&four)[line % 4] = share[i / kAbreast];
    }
  }

  /// One term of the lines from kSide · `group` on.
  __forceinline__ Pack<float, kSide> at(int term, int group) const {
    const float4 a = fours_[term][0][group], b = fours_[term][1][group];
    return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
  }

 private:
  static int first_term() { return kAbreast == 1 ? 0 : threadIdx.x / kCount; }

  float4 fours_[kSide][2][kCount / kSide];
};

template <class T, bool kIsGathered>
__forceinline__ void expand(const ExpansionParameters& p) {
  __shared__ Panel<kExpansionRows> x;
  __shared__ Panel<kExpansionColumns> weights;
  const int64_t n = p.weights.lines;
  const auto across = static_cast<uint32_t>((n + kExpansionColumns - 1) / kExpansionColumns);
  const Rows<kIsGathered, kExpansionRows> rows(p.grouping, p.x.lines, blockIdx.x / across);
  if (rows.count() <= 0) return;
  const int64_t first_column = int64_t{blockIdx.x % across} * kExpansionColumns;
  const int warp = threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize;
  const int64_t column = first_column + lane * kSide;
  const int own_rows = column < n ? rows.count() - warp * kSide : 0;

  // Where each row starts in the output, in vectors.
  __shared__ int64_t starts[kExpansionRows];
  const int64_t own_row = rows.clamped(x.own_line());
  if (threadIdx.x < kExpansionRows) starts[threadIdx.x] = (own_row * n + first_column) / kSide;
  const int64_t* const own_starts = starts + warp * kSide;
  const int64_t start_of_weights =
      rows.matrix_offset() + min(first_column + weights.own_line(), n - 1) * p.weights.line_stride;
  // Beside the sums, the addends would not fit the registers.
  __shared__ uint4 addends[kSide][kExpansionThreads];

  float sums[kSide][kSide] = {};
  for (uint32_t k = 0; k < p.depth; k += kSide) {
    const auto of_x = x.load(p.x, own_row * p.x.line_stride, k, p.depth);
    const auto of_weights = weights.load(p.weights, start_of_weights, k, p.depth);
    if (k > 0) __syncthreads();
    x.fill(of_x);
    weights.fill(of_weights);
    __syncthreads();
    if (own_rows <= 0) continue;
    if (k == 0 && p.addend != nullptr) {
      // Rows that do not exist repeat the last.
      const uint4* const from = static_cast<const uint4*>(p.addend) + lane;
#pragma unroll
      for (int i = 0; i < kSide; ++i)
        copy_async<16>(&addends[i][threadIdx.x], from + own_starts[i]);
      commit_copies();
    }
#pragma unroll
    for (int term = 0; term < kSide; ++term) {
      const Pack<float, kSide> left = x.at(term, warp), right = weights.at(term, lane);
#pragma unroll
      for (int i = 0; i < kSide * kSide; ++i) {
        float& sum = sums[i / kSide][i % kSide];
        sum = fmaf(left[i / kSide], right[i % kSide], sum);
      }
    }
  }

  wait_for_copies();
  uint4* const out = static_cast<uint4*>(p.out) + lane;
#pragma unroll
  for (int i = 0; i < kSide; ++i) {
    auto halves = narrow<T>(make_pack<kSide>([&](int j) { return sums[i][j] * p.factor; }));
    if (p.addend != nullptr) {
      Pack<T, kSide> addend;
      load_vector<kSide>(addend, 0, reinterpret_cast<const T*>(&addends[i][threadIdx.x]));
      halves = op::add(addend, halves);
    }
    uint4 word;
    memcpy(&word, &halves, sizeof(word));
    // A plain store would be cut into four.
    if (i < own_rows) __stwb(out + own_starts[i], word);
  }
}

}  // namespace mlx_like::cuda::thin

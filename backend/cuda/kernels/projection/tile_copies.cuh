// Brings a tile's operands to shared memory, a stage at a time, by asynchronous copies.
#pragma once

#include "backend/cuda/kernels/projection/tile_weights_along_k.cuh"
#include "backend/cuda/kernels/projection/tile_weights_along_n.cuh"

namespace mlx_like::cuda::projection {

template <class Layout>
using WeightsOf =
    scalar::Choose<Layout::kShape.weights.along_k, WeightsAlongK<Layout>, WeightsAlongN<Layout>>;

/// kThreads threads share the work. What lies past the end of k becomes zeros. Rows past the last
/// are left as they are, and their sums are dropped.
template <class Layout, int kThreads>
class TileCopies {
 public:
  __forceinline__ explicit TileCopies(const Layout& tile) : tile_(tile) {}

  /// Comes before any other copy.
  __forceinline__ void find_weights() { weights_.find(tile_); }

  __forceinline__ void warm_weights() const { weights_.warm(); }

  __forceinline__ void find_inputs() {
#pragma unroll
    for (int i = 0; i < kInputCopies; ++i) {
      const uint32_t target = tile_.target(min(i * kInputRows + thread() / 8, tile_.rows() - 1));
      const uint32_t source = Layout::kIsGathered ? source_row(tile_.p, target) : target;
      inputs_[i] = source * (static_cast<uint32_t>(tile_.p.k) / 8);
    }
    const int row = thread() / 8;
    to_ = kept_shared(Layout::inputs_at(0) + 128 * row + 16 * ((thread() ^ row) & 7));
    x_ = static_cast<const Words<4>*>(tile_.p.x) + tile_.first_k / 8 + thread() % 8;
    keep(x_);
  }

  __forceinline__ void copy_weights(int stage, uint32_t k) const { weights_.start(stage, k); }

  /// The tile has no more than kRows rows.
  template <int kRows = Layout::kShape.height>
  __forceinline__ void copy_inputs(int stage, uint32_t k) const {
    const int rows = tile_.rows() - thread() / 8;
    if (k >= tile_.depth || rows <= 0) return;
    char* const to = to_ + stage * kShape.input_bytes();
    const int left = (tile_.depth - k) / 8 - thread() % 8;
#pragma unroll
    for (int i = 0; i * kInputRows < kRows; ++i) {
      if (i * kInputRows >= rows) continue;
      const Words<4>* const from = x_ + (inputs_[i] + k / 8);
#pragma unroll
      for (int panel = 0; panel < kShape.depth / 64; ++panel) {
        copy_async<16>(to + 128 * (i * kInputRows + panel * kShape.height), from + 8 * panel,
                       8 * panel < left ? 16 : 0);
      }
    }
  }

 private:
  static constexpr TileShape kShape = Layout::kShape;
  static constexpr int kInputRows = kThreads / 8;
  static constexpr int kInputCopies = (kShape.height + kInputRows - 1) / kInputRows;

  static int thread() { return threadIdx.x % kThreads; }

  const Layout tile_;
  typename WeightsOf<Layout>::template Copies<kThreads> weights_;
  /// The thread's first vector in the first stage, and in the first row of x.
  char* to_;
  const Words<4>* x_;
  /// Where the rows that the thread copies start in x, in vectors.
  uint32_t inputs_[kInputCopies];
};

}  // namespace mlx_like::cuda::projection

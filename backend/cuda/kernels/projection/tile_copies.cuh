// Brings a tile's operands to shared memory, a stage at a time, by asynchronous copies.
#pragma once

#include "backend/cuda/kernels/projection/tile_layout.cuh"

namespace mlx_like::cuda::projection {

/// kThreads threads share the work. What lies past the last row or the end of k becomes zeros.
template <class Layout, int kThreads>
class TileCopies {
 public:
  __forceinline__ explicit TileCopies(const Layout& tile) : tile_(tile) {}

  /// Comes before any other copy.
  __forceinline__ void find_weights() {
#pragma unroll
    for (int i = 0; i < kWeightCopies; ++i) {
      const uint32_t number = i * kThreads + thread();
      weights_[i] = tile_.line_at(number / kVectors).codes + 16 * (number % kVectors);
      keep(weights_[i]);
    }
    if constexpr (!F::kIsDense) {
#pragma unroll
      for (int i = 0; i < kRings; ++i) {
        const typename F::Line line = tile_.line_at((i * kThreads + thread()) % Layout::kLines);
        scales_[i][0] = reinterpret_cast<const char*>(line.scales);
        scales_[i][1] = reinterpret_cast<const char*>(line.biases);
      }
      copy_scales(0);
    }
  }

  __forceinline__ void find_inputs() {
#pragma unroll
    for (int i = 0; i < kInputCopies; ++i) {
      const uint32_t target = tile_.target(min(i * kInputRows + thread() / 8, tile_.rows() - 1));
      const uint32_t source = Layout::kIsGathered ? source_row(tile_.p, target) : target;
      inputs_[i] = source * (static_cast<uint32_t>(tile_.p.k) / 8);
    }
  }

  __forceinline__ void copy_weights(int stage, uint32_t k) const {
    if (k >= tile_.depth) return;
    if constexpr (!F::kIsDense) {
      constexpr uint32_t kSpan = 16 / sizeof(typename F::Scale) * F::kGroupSize;
      if (k % kSpan == 0) copy_scales(k / kSpan + 1);
    }
#pragma unroll
    for (int i = 0; i < kWeightCopies; ++i) {
      constexpr bool kIsRegular = kThreads % kVectors == 0;
      const uint32_t own = thread();
      const uint32_t line =
          kIsRegular ? i * (kThreads / kVectors) + own / kVectors : (i * kThreads + own) / kVectors;
      const uint32_t byte = 16 * ((kIsRegular ? own : i * kThreads + own) % kVectors);
      if (Layout::kLines * kVectors % kThreads != 0 && line >= Layout::kLines) continue;
      copy_async_from_line(Layout::weights_at(stage) + line * Layout::kLineBytes + byte,
                           weights_[i] + k / 8 * F::kBits,
                           byte < (tile_.depth - k) / 8 * F::kBits ? 16 : 0);
    }
  }

  /// Only the first kRows rows.
  template <int kRows>
  __forceinline__ void copy_inputs(int stage, uint32_t k) const {
    const int row = thread() / 8;
    if (k >= tile_.depth || (kRows < kInputRows && row >= kRows)) return;
    char* const to = Layout::inputs_at(stage) + 128 * row + 16 * ((thread() ^ row) & 7);
    k += (thread() & 7) * 8;
    const auto* from = static_cast<const Words<4>*>(tile_.p.x) + (tile_.first_k + k) / 8;
    keep(from);
#pragma unroll
    for (int panel = 0; panel < kShape.depth / 64; ++panel) {
      const int left = k + 64 * panel < tile_.depth ? tile_.rows() - row : 0;
#pragma unroll
      for (int i = 0; i * kInputRows < kRows; ++i) {
        copy_async<16>(to + 128 * (i * kInputRows + panel * kShape.height),
                       from + inputs_[i] + 8 * panel, i * kInputRows < left ? 16 : 0);
      }
    }
  }

 private:
  using F = typename Layout::F;
  static constexpr TileShape kShape = Layout::kShape;
  /// Of a line in one stage.
  static constexpr int kVectors = kShape.depth * F::kBits / 128;
  static constexpr int kWeightCopies = (Layout::kLines * kVectors + kThreads - 1) / kThreads;
  static constexpr int kRings = (Layout::kLines + kThreads - 1) / kThreads;
  static constexpr int kInputRows = kThreads / 8;
  static constexpr int kInputCopies = (kShape.height + kInputRows - 1) / kInputRows;

  static int thread() { return threadIdx.x % kThreads; }

  __forceinline__ void copy_scales(uint32_t vector) const {
    const int bytes = tile_.depth / F::kGroupSize * sizeof(typename F::Scale);
#pragma unroll
    for (int i = 0; i < kRings; ++i) {
      const uint32_t line = i * kThreads + thread();
      if (Layout::kLines % kThreads != 0 && line >= Layout::kLines) continue;
      const int first = 16 * vector - reinterpret_cast<uint64_t>(scales_[i][0]) % 16;
      char* const to =
          Layout::ring_of(line) + (16 * vector + Layout::turn_of(line)) % kScaleRingBytes;
#pragma unroll
      for (int array = 0; array < (F::kIsAffine ? 2 : 1); ++array) {
        copy_async_from_line(to + array * Layout::kBiasOffset, scales_[i][array] + first,
                             min(max(bytes - first, 0), 16));
      }
    }
  }

  const Layout tile_;
  const char* weights_[kWeightCopies];
  /// And the biases.
  const char* scales_[kRings][2];
  /// Where the rows that the thread copies start in x, in vectors.
  uint32_t inputs_[kInputCopies];
};

}  // namespace mlx_like::cuda::projection

// A warp's part of a tile: it unpacks its lines of weights, and in the end writes its sums.
//
// A lane's lines are neighbouring columns of the output, of one matrix or of each of a pair. It
// therefore ends with whole vectors, and the epilogue takes them from its registers.
#pragma once

#include "backend/cuda/kernels/projection/tile_layout.cuh"

namespace mlx_like::cuda::projection {

template <class Layout>
class TileSums {
 public:
  static constexpr TileShape kShape = Layout::kShape;
  /// The first factors of the products over 32 of k: by slab, and by half.
  using Factors = uint32_t[kShape.slabs][2][4];

  __forceinline__ explicit TileSums(const Layout& tile) : tile_(tile) {
    const uint32_t first = warp::number() * 8 * kOwn;
    if constexpr (F::kIsDense) {
      lines_ = kept_shared(Layout::weights_at(0) + (first + warp::lane() % 16) * kLineBytes +
                           warp::lane() / 16 * 16);
    } else {
      const uint32_t own = first + warp::quad();
      lines_ = kept_shared(Layout::weights_at(0) + own * kLineBytes);
      rings_ = kept_shared(Layout::ring_of(own));
#pragma unroll
      for (int j = 0; j < kOwn; ++j) {
        starts_[j] = Layout::skipped_in(tile.line_at(own + 8 * j)) + Layout::turn_of(own);
      }
    }
  }

  /// For the `part`-th 32 of a stage that starts at `k`. The parts come in turn.
  __forceinline__ void unpack(Factors& a, int stage, uint32_t k, int part) {
    const char* const lines = lines_ + stage * Layout::kLines * kLineBytes + 4 * F::kBits * part;
    if constexpr (F::kIsDense) {
#pragma unroll
      for (int i = 0; i < kOwn; ++i) {
        warp::load_matrices<false>(a[i / 2][i % 2], lines + i / 2 * 16 * kLineBytes + i % 2 * 32);
      }
    } else {
      Words<F::kBits> words[kOwn];
#pragma unroll
      for (int j = 0; j < kOwn; ++j) {
        words[j] = *reinterpret_cast<const Words<F::kBits>*>(lines + 8 * j * kLineBytes);
      }
#pragma unroll
      for (int eight = 0; eight < 4; ++eight) {
        const int offset = 32 * part + 8 * eight;
        if (offset % F::kGroupSize == 0) load_scales(k / kShape.depth * kShape.depth + offset);
#pragma unroll
        for (int j = 0; j < kOwn; ++j) {
          a[j / 2][eight / 2][eight % 2 * 2 + j % 2] = F::pair_of_lane(
              words[j], eight, twice(factors_[j]), F::kIsAffine ? twice(biases_[j]) : 0);
        }
      }
    }
  }

  /// A loop over the rows keeps the epilogue's code short.
  template <class Ending>
  __forceinline__ void write(const auto& p) const {
    constexpr int kEights = kShape.height % 16 == 0 ? 2 : 1;
    const int own_column = threadIdx.x / 4 * kRun;
#pragma unroll 1
    for (int first = 0; first < tile_.rows(); first += 8 * kEights) {
      Pack<float, 2 * kEights * kRun> results[Layout::kOutputs];
#pragma unroll
      for (int eight = 0; eight < kShape.height / 8; eight += kEights) {
        if (first != 8 * eight) continue;
#pragma unroll
        for (int i = 0; i < 2 * kEights * kOwn; ++i) {
          const int row = i / kOwn;
          const int j = i % kOwn;
          results[j / kRun].lanes[row * kRun + j % kRun] =
              sums[j / 2][eight + row / 2][j % 2 * 2 + row % 2];
        }
      }
      Run runs[2 * kEights];
#pragma unroll
      for (int i = 0; i < 2 * kEights; ++i) {
        const int row = first + i / 2 * 8 + 2 * warp::in_quad() + i % 2;
        runs[i] = {blockIdx.y * p.split_stride + tile_.target(row) * tile_.matrix(0).n +
                       tile_.first_column + own_column,
                   row < tile_.rows() ? tile_.columns - own_column : 0};
      }
      Ending::write(p, tile_.owner.which, runs, results);
    }
  }

  /// As the tensor cores leave them, by slab and by eight rows.
  float sums[kShape.slabs][kShape.height / 8][4] = {};

 private:
  using F = typename Layout::F;
  static constexpr int kOwn = Layout::kOwn, kRun = Layout::kRun, kLineBytes = Layout::kLineBytes;

  __forceinline__ void load_scales(uint32_t k) {
    using Scale = typename F::Scale;
    const uint32_t byte = k / F::kGroupSize * sizeof(Scale);
#pragma unroll
    for (int j = 0; j < kOwn; ++j) {
      const char* const place =
          rings_ + 8 * j * kScaleRingBytes + (starts_[j] + byte) % kScaleRingBytes;
      factors_[j] = F::factor_of(*reinterpret_cast<const Scale*>(place)).bits;
      if constexpr (F::kIsAffine) {
        biases_[j] = *reinterpret_cast<const uint16_t*>(place + Layout::kBiasOffset);
      }
    }
  }

  const Layout tile_;
  /// The lane's first line in the first stage, and its ring.
  const char* lines_;
  const char* rings_;
  uint32_t starts_[kOwn];
  uint16_t factors_[kOwn], biases_[kOwn];
};

}  // namespace mlx_like::cuda::projection

// The sums of a warp's part of a tile, and their way out.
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

  __forceinline__ explicit TileSums(const Layout& tile) : tile_(tile) {}

  /// A loop over the rows keeps the epilogue's code short.
  template <class Ending>
  __forceinline__ void write(const auto& p) const {
    constexpr int kEights = kShape.height % 16 == 0 ? 2 : 1;
    const int own_column = Layout::own_column();
#pragma unroll 1
    for (int first = 0; first < tile_.rows(); first += 8 * kEights) {
      Pack<float, 2 * kEights * kRun> results[Layout::kOutputs];
#pragma unroll
      for (int eight = 0; eight < kShape.height / 8; eight += kEights) {
        // Without a default, the results would hold their registers during the next tile too.
        if (eight > 0 && first != 8 * eight) continue;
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
  static constexpr int kOwn = Layout::kOwn, kRun = Layout::kRun;

  const Layout tile_;
};

}  // namespace mlx_like::cuda::projection

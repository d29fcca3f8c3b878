// A tile's results in shared memory, where the warps that multiply leave them for those that write.
//
// A row has each lane's values side by side, as halves. Four rows in turn that a warp stores at
// once start in different banks.
#pragma once

#include "backend/cuda/kernels/hopper/phased_barrier.cuh"
#include "backend/cuda/kernels/projection/tile_sums.cuh"

namespace mlx_like::cuda::projection {

template <class Layout, class Ending>
class TileOutbox {
 public:
  static __forceinline__ void set_up() {
    if (threadIdx.x != 0) return;
    full().set_up(kShape.warps);
    free().set_up(kShape.writing_threads() / kWarpSize);
  }

  /// By the multiplying warps.
  static __forceinline__ void put(const Layout& tile, const TileSums<Layout>& own) {
    char* const first = place_of(2 * warp::in_quad(), Layout::own_column() * kOutputs);
    free().wait(tile.round % 2 ^ 1);
#pragma unroll
    for (int i = 0; i < kShape.height / 4; ++i) {
      Words<kShape.slabs> pairs;
#pragma unroll
      for (int slab = 0; slab < kShape.slabs; ++slab) {
        const float(&sums)[4] = own.sums[slab][i / 2];
        pairs.at[slab] = warp::pair_of<T>(sums[i % 2], sums[2 + i % 2]);
      }
      *reinterpret_cast<Words<kShape.slabs>*>(first + (i / 2 * 8 + i % 2) * kRowBytes) = pairs;
    }
    full().arrive_as_warp();
  }

  /// Asks the caches for what the epilogue will load. By the writing threads.
  static __forceinline__ void warm(const auto& p, const Layout& tile) {
    constexpr int kThreads = kShape.writing_threads();
    if constexpr (Ending::kHasEpilogue) {
#pragma unroll 1
      for (int i = threadIdx.x % kThreads; i < tile.rows() * kRunsInRow; i += kThreads)
        Ending::warm(p, run_of(tile, i));
    }
  }

  /// By kThreads threads, of which neighbours take neighbouring runs of a row.
  template <int kThreads>
  static __forceinline__ void write(const auto& p, const Layout& tile) {
    const int count = tile.rows() * kRunsInRow;
    full().wait(tile.round % 2);
#pragma unroll 1
    for (int first = threadIdx.x % kThreads; first < count; first += kBatch * kThreads) {
      Run runs[kBatch];
      Pack<float, kBatch * kLength> results[kOutputs];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const uint32_t number = first + i * kThreads;
        runs[i] = run_of(tile, number);
        const Pack<T, kLength* kOutputs> values = values_of(min(number, count - 1));
#pragma unroll
        for (int j = 0; j < kLength * kOutputs; ++j) {
          results[j / kRun % kOutputs].lanes[i * kLength + j / kOwn * kRun + j % kRun] = values[j];
        }
      }
      Ending::write(p, tile.owner.which, runs, results);
    }
  }

  /// By the writing threads.
  static __forceinline__ void release() { free().arrive_as_warp(); }

 private:
  using T = typename Layout::F::Type;
  static constexpr TileShape kShape = Layout::kShape;
  static constexpr int kOutputs = Layout::kOutputs, kOwn = Layout::kOwn, kRun = Layout::kRun;
  static constexpr int kRowBytes = Layout::kLines * sizeof(T);
  /// Of a run. A thread has so many at once, whose loads hide each other.
  static constexpr int kLength = Ending::kVector > kRun ? Ending::kVector : kRun;
  static constexpr int kBatch = kOutputs == 2 ? 2 : 4;
  static constexpr int kRunsInRow = Layout::kColumns / kLength;

  static PhasedBarrier full() { return PhasedBarrier(Layout::barriers() + 2 * kShape.stages); }
  static PhasedBarrier free() { return PhasedBarrier(Layout::barriers() + 2 * kShape.stages + 1); }

  static char* place_of(uint32_t row, uint32_t element) {
    return Layout::outbox() + row * kRowBytes + (element * sizeof(T) ^ row / 2 % 4 * 32);
  }

  static __forceinline__ Run run_of(const Layout& tile, uint32_t number) {
    const int row = number / kRunsInRow;
    const int column = number % kRunsInRow * kLength;
    return {tile.target(row) * tile.matrix(0).n + tile.first_column + column,
            row < tile.rows() ? tile.columns - column : 0};
  }

  static __forceinline__ Pack<T, kLength * kOutputs> values_of(uint32_t number) {
    using Stored = Words<kLength * kOutputs / 2>;
    const Stored stored = *reinterpret_cast<const Stored*>(
        place_of(number / kRunsInRow, number % kRunsInRow * kLength * kOutputs));
    Pack<T, kLength * kOutputs> values;
    memcpy(&values, &stored, sizeof(stored));
    return values;
  }
};

}  // namespace mlx_like::cuda::projection

// Which part of a product a block of tiles.cuh makes, and how that lies in its shared memory.
#pragma once

#include "backend/cuda/kernels/projection/neighbours.cuh"

namespace mlx_like::cuda::projection {

extern __shared__ __align__(1024) char tile_memory[];

/// If kGathers, each tile's rows have a matrix of their own.
template <class WeightFormat, int kOutputCount, TileShape kTileShape, bool kGathers>
class TileLayout {
 public:
  using F = WeightFormat;
  static constexpr TileShape kShape = kTileShape;
  static constexpr bool kIsGathered = kGathers;
  static constexpr int kOutputs = kOutputCount;
  static constexpr int kLines = kShape.lines();
  static constexpr int kLineBytes = kShape.line_bytes(F::kBits);
  static constexpr int kColumns = kLines / kOutputs;
  /// A lane's lines, and how many of them are of one matrix.
  static constexpr int kOwn = 2 * kShape.slabs;
  static constexpr int kRun = kOwn / kOutputs;
  /// From a line's ring of scales to its ring of biases.
  static constexpr int kBiasOffset = kLines * kScaleRingBytes;

  /// Waits for earlier kernels if the weights cannot be found or read before.
  __forceinline__ TileLayout(const Parameters& p, Order order)
      : p(p),
        position(find_tile(p)),
        owner(p, position.column),
        first_column(int64_t{owner.block} * kColumns),
        columns(min(matrix(0).n - first_column, int64_t{kColumns})),
        first_k(blockIdx.y * p.split_depth),
        depth(min(static_cast<uint32_t>(p.k) - first_k, p.split_depth)) {
    if (kIsGathered || p.is_settled == 0) await_earlier(order);
    group_ = find_rows();
    if (kIsGathered && static_cast<int>(threadIdx.x) < rows()) {
      const int64_t row = group_.first + threadIdx.x;
      targets()[threadIdx.x] = p.order != nullptr ? p.order[row] : row;
    }
  }

  /// A tile of grouped rows may have none.
  int rows() const { return group_.count; }
  /// The output's row. If rows are gathered, this needs a barrier after the constructor.
  uint32_t target(int row) const { return kIsGathered ? targets()[row] : group_.first + row; }
  const Matrix& matrix(int output) const { return p.weights[owner.which + output]; }

  /// In shared memory the lines lie by warp, by their number in a lane, and by quad. A column past
  /// the end repeats the last one, and its sums are dropped.
  __forceinline__ typename F::Line line_at(uint32_t line) const {
    const uint32_t j = line / 8 % kOwn;
    const int column = (line / (8 * kOwn) * 8 + line % 8) * kRun + j % kRun;
    const Matrix& w = matrix(j / kRun);
    return {w, static_cast<uint64_t>(group_.matrix * w.matrix_stride + first_k +
                                     (first_column + min(column, columns - 1)) * w.n_stride)};
  }

  /// x lies in panels of 64 columns, swizzled as in hopper/warpgroup_products.cuh.
  static char* inputs_at(int stage) { return tile_memory + stage * kShape.input_bytes(); }
  static char* weights_at(int stage) {
    return inputs_at(kShape.stages) + stage * kLines * kLineBytes;
  }
  static uint64_t* barriers() { return reinterpret_cast<uint64_t*>(weights_at(kShape.stages)); }

  /// A line's scales may start anywhere, but copies are aligned vectors. So each line has a ring of
  /// four vectors, in which its scales lie as far from the start of one as they do in memory.
  static char* ring_of(uint32_t line) {
    return reinterpret_cast<char*>(targets() + kShape.height) + line * kScaleRingBytes;
  }
  static uint32_t skipped_in(const typename F::Line& line) {
    return reinterpret_cast<uint64_t>(line.scales) % 16;
  }
  /// Rings are turned against each other, so that eight lines in turn use different banks.
  static uint32_t turn_of(uint32_t line) { return line % 8 / 2 * 16; }

  struct Position {
    uint32_t row, column;
  };

  const Parameters& p;
  const Position position;
  const Owner<kOutputs> owner;
  const int64_t first_column;
  const int columns;
  /// The block's part of k.
  const uint32_t first_k, depth;

 private:
  static uint32_t* targets() { return reinterpret_cast<uint32_t*>(barriers() + 2 * kShape.stages); }

  /// A band's tiles of x stay in the second-level cache while the weights pass.
  static __forceinline__ Position find_tile(const Parameters& p) {
    const uint32_t in_band = blockIdx.x % (p.band * p.column_tiles);
    const uint32_t first = blockIdx.x / (p.band * p.column_tiles) * p.band;
    const uint32_t band = min(p.band, p.row_tiles - first);
    return {first + in_band % band, in_band / band};
  }

  __forceinline__ RowGroup find_rows() const {
    if (kIsGathered && p.groups != nullptr) return p.groups[position.row];
    const uint32_t down = (static_cast<uint32_t>(p.m) + kShape.height - 1) / kShape.height;
    const uint32_t product = kIsGathered ? position.row / down : 0;
    const int64_t row = (position.row - product * down) * kShape.height;
    return {kIsGathered ? p.selector[product] : 0, product * p.m + row,
            min(p.m - row, int64_t{kShape.height})};
  }

  RowGroup group_;
};

/// Calls `run` with as few rows, a constant, as cover the tile's. Gathered rows come in any number.
template <class Layout, int kRows = Layout::kIsGathered&& Layout::kShape.height % 32 == 0
                                        ? 32
                                        : Layout::kShape.height>
__forceinline__ void with_least_rows(const Layout& tile, const auto& run) {
  if constexpr (kRows < Layout::kShape.height) {
    if (tile.rows() > kRows) return with_least_rows<Layout, kRows + 32>(tile, run);
  }
  run.template operator()<kRows>();
}

}  // namespace mlx_like::cuda::projection

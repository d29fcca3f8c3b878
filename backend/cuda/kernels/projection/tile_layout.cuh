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
  static constexpr int kColumns = kLines / kOutputs;
  /// A lane's lines, and how many of them are of one matrix.
  static constexpr int kOwn = 2 * kShape.slabs;
  static constexpr int kRun = kOwn / kOutputs;
  /// Whether two warps in turn share each 16 bits of a row of codes along n.
  static constexpr bool kIsInterleaved =
      !kShape.weights.along_k && kOwn * F::kBits == 8 && kShape.has_outbox;

  /// The block has taken `round` tiles before this one.
  __forceinline__ TileLayout(const Parameters& p, uint32_t number, uint32_t round = 0)
      : p(p),
        round(round),
        position(find_tile(p, number)),
        owner(p, position.column),
        first_column(int64_t{owner.block} * kColumns),
        columns(min(matrix(0).n - first_column, int64_t{kColumns})),
        first_k(blockIdx.y * p.split_depth),
        depth(min(static_cast<uint32_t>(p.k) - first_k, p.split_depth)),
        group_(find_rows()),
        targets_(slot_of(round).targets) {}

  /// Waits for earlier kernels if the weights cannot be found or read before.
  static __forceinline__ const Parameters& once_readable(const Parameters& p, Order order) {
    if (kIsGathered || p.is_settled == 0) await_earlier(order);
    return p;
  }

  /// kThreads threads share the work.
  template <int kThreads>
  __forceinline__ void note_targets() const {
#pragma unroll
    for (int first = 0; kIsGathered && first < kShape.height; first += kThreads) {
      const int row = first + threadIdx.x % kThreads;
      if (row >= rows()) return;
      targets_[row] = p.order != nullptr ? p.order[group_.first + row] : group_.first + row;
    }
  }

  /// The lane's first, within the tile.
  static uint32_t own_column() {
    if constexpr (!kIsInterleaved) return threadIdx.x / 4 * kRun;
    return (warp::number() / 2 * 16 + 2 * warp::quad() + warp::number() % 2) * kRun;
  }

  /// A tile of grouped rows may have none.
  int rows() const { return group_.count; }
  /// The output's row. It needs `note_targets` and a barrier.
  uint32_t target(int row) const { return kIsGathered ? targets_[row] : group_.first + row; }
  const Matrix& matrix(int output) const { return p.weights[owner.which + output]; }

  /// Those of one of the tile's columns, from the start of the block's part of k.
  __forceinline__ typename F::Line weights_from(int output, int column) const {
    const Matrix& w = matrix(output);
    constexpr bool kAlongK = kShape.weights.along_k;
    const int64_t corner =
        group_.matrix * w.matrix_stride +
        (kAlongK ? first_column * w.n_stride + first_k : first_k * w.k_stride + first_column);
    const uint32_t further = column * (kAlongK ? static_cast<uint32_t>(w.n_stride) : 1U);
    return {w, static_cast<uint64_t>(corner + further)};
  }

  /// x lies in panels of 64 columns, swizzled as in hopper/warpgroup_products.cuh.
  static char* inputs_at(int stage) { return tile_memory + stage * kShape.input_bytes(); }
  static char* weights_at(int stage) {
    return inputs_at(kShape.stages) + stage * kShape.weight_bytes();
  }
  static char* outbox() { return weights_at(kShape.stages); }
  static uint64_t* barriers() {
    return reinterpret_cast<uint64_t*>(outbox() + kShape.outbox_bytes());
  }

  /// What the threads that prepare a tile tell the others.
  struct alignas(16) Slot {
    uint64_t barriers[2];
    uint32_t targets[kShape.slot_rows()];
    uint32_t number;
  };

  static Slot& slot_of(uint32_t round) { return slots()[round % kTileSlots]; }
  static char* rings() { return reinterpret_cast<char*>(slots() + kTileSlots); }

  struct Position {
    uint32_t row, column;
  };

  const Parameters& p;
  const uint32_t round;
  const Position position;
  const Owner<kOutputs> owner;
  const int64_t first_column;
  const int columns;
  /// The block's part of k.
  const uint32_t first_k, depth;

 private:
  static Slot* slots() { return reinterpret_cast<Slot*>(barriers() + 2 * kShape.stages + 2); }

  /// A band's tiles of x stay in the second-level cache while the weights pass. The blocks of a
  /// cluster are side by side.
  static __forceinline__ Position find_tile(const Parameters& p, uint32_t number) {
    if constexpr (kIsGathered) return {number / p.column_tiles, number % p.column_tiles};
    const uint32_t in_band = number % (p.band * p.column_tiles) / kShape.cluster;
    const uint32_t first = number / (p.band * p.column_tiles) * p.band;
    const uint32_t band = min(p.band, p.row_tiles - first);
    return {first + in_band % band, in_band / band * kShape.cluster + number % kShape.cluster};
  }

  __forceinline__ RowGroup find_rows() const {
    if (kIsGathered && p.groups != nullptr) return p.groups[position.row];
    const uint32_t down = (static_cast<uint32_t>(p.m) + kShape.height - 1) / kShape.height;
    const uint32_t product = kIsGathered ? position.row / down : 0;
    const int64_t row = (position.row - product * down) * kShape.height;
    return {kIsGathered ? p.selector[product] : 0, product * p.m + row,
            min(p.m - row, int64_t{kShape.height})};
  }

  const RowGroup group_;
  uint32_t* const targets_;
};

/// Calls `run` with as few rows, a constant, as cover the tile's. Gathered rows come in any number,
/// so they have a constant for kLeast rows and for several more.
template <int kLeast, class Layout,
          int kRows = Layout::kIsGathered ? kLeast : Layout::kShape.height>
__forceinline__ void with_least_rows(const Layout& tile, const auto& run) {
  if constexpr (kRows < Layout::kShape.height) {
    constexpr int kMore = kRows < 32 ? 2 * kRows : kRows + 32;
    if (tile.rows() > kRows) return with_least_rows<kLeast, Layout, kMore>(tile, run);
  }
  run.template operator()<kRows>();
}

}  // namespace mlx_like::cuda::projection

// Any projection, in tiles of kAnyRows × kAnyColumns: halves on tensor cores, the rest on FMAs.
//
// While the warps multiply the slices of x and of the weights that are in shared memory, the next
// ones are on their way to registers. Weights are unpacked as they leave those.
//
// blockIdx.x counts the tiles of a group of rows, and then the groups.
#pragma once

#include "backend/cuda/kernels/projection/weights.cuh"

namespace mlx_like::cuda::projection {

/// For dense operands that are unaligned or strided, and at the ends of a segment. The elements
/// outside [first, last) are zeros.
template <class T>
__noinline__ Words<4> load_one_by_one(const T* from, int64_t stride, int64_t first, int64_t last) {
  struct Vector {
    T at[16 / sizeof(T)];
  } vector = {};
#pragma unroll
  for (int i = 0; i < 16 / sizeof(T); ++i) {
    if (i >= first && i < last) vector.at[i] = from[i * stride];
  }
  return __builtin_bit_cast(Words<4>, vector);
}

/// kLines × kLength elements of an operand whose lines are contiguous, at least usually.
template <class F, int kLines, int kLength>
struct Slice {
  using T = typename F::Type;
  static constexpr int kVector = 16 / sizeof(T);
  static constexpr int kCount = F::kIsDense ? kVector : lane_chunk(F::kBits, F::kGroupSize);
  static constexpr int kAcross = kLength / kCount;
  static constexpr int kDown = kAnyThreads / kAcross;
  static constexpr int kOwn = kLines / kDown;
  /// Eight lines in turn start in different banks.
  static constexpr int kPitch = kLength + kVector;
  using Room = T[kLines][kPitch];

  static int line(int i) { return threadIdx.x / kAcross + i * kDown; }
  static int place() { return threadIdx.x % kAcross * kCount; }

  __forceinline__ void store(Room& room) const {
#pragma unroll
    for (int i = 0; i < kOwn; ++i) chunks[i].store(&room[line(i)][place()]);
  }

  typename F::template Chunk<kCount> chunks[kOwn];
};

template <class F, class Out, bool kAlongK, bool kHasSegments>
class AnyLayout {
 public:
  static __forceinline__ void run(const Parameters& p) {
    __shared__ alignas(16) typename Inputs::Room inputs;
    __shared__ alignas(16) typename Weights::Room weights;
    __shared__ int64_t targets[kAnyRows];

    AnyLayout tile(p);
    if (tile.rows_ <= 0) return;
    if (threadIdx.x < tile.rows_) targets[threadIdx.x] = tile.target_of(threadIdx.x);
    __syncthreads();
    const T* sources[Inputs::kOwn];
#pragma unroll
    for (int i = 0; i < Inputs::kOwn; ++i) {
      sources[i] = tile.source_of(targets[min(Inputs::line(i), tile.rows_ - 1)]) + Inputs::place();
    }

    // The first round only loads, and the last only multiplies.
    const int64_t start = tile.first_ / kDepth * kDepth;
#pragma unroll 1
    for (int64_t l = start;; l += kDepth) {
      if (l < tile.last_) {
        if (tile.has_whole_chunks(l)) {
          tile.template load<true>(sources, l);
        } else {
          tile.template load<false>(sources, l);
        }
      }
      if (l > start) tile.multiply(inputs, weights);
      if (l >= tile.last_) break;
      __syncthreads();
      tile.inputs_.store(inputs);
      tile.weights_.store(weights);
      __syncthreads();
    }
    tile.write(targets);
  }

 private:
  using T = typename F::Type;
  static constexpr int kDepth = 128 / sizeof(T);
  using Inputs = Slice<Dense<T>, kAnyRows, kDepth>;
  using Weights = Slice<F, kAlongK ? kAnyColumns : kDepth, kAlongK ? kDepth : kAnyColumns>;
  /// Each warp has all the rows, and its own columns.
  static constexpr int kWarpColumns = kAnyColumns / (kAnyThreads / kWarpSize);
  static constexpr int kDown = kAnyRows / 16;
  static constexpr int kAcross = kWarpColumns / 8;

  __forceinline__ explicit AnyLayout(const Parameters& p) : p_(p), w_(p.weights[0]), last_(p.k) {
    const auto across = static_cast<uint32_t>((w_.n + kAnyColumns - 1) / kAnyColumns);
    const uint32_t number = blockIdx.x / across;
    column_ = int64_t{blockIdx.x % across} * kAnyColumns;
    if (p.groups != nullptr) {
      const RowGroup group = p.groups[number];
      first_weight_ = group.matrix * w_.matrix_stride;
      row_ = group.first;
      rows_ = group.count;
      return;
    }
    const auto down = static_cast<uint32_t>((p.m + kAnyRows - 1) / kAnyRows);
    const int64_t product = number / down;
    const int64_t row = int64_t{number % down} * kAnyRows;
    row_ = product * p.m + row;
    rows_ = min(p.m - row, int64_t{kAnyRows});
    if constexpr (kHasSegments) {
      first_ = p.selector[2 * product];
      last_ = p.selector[2 * product + 1];
    } else if (p.selector != nullptr) {
      first_weight_ = p.selector[product] * w_.matrix_stride;
    }
  }

  int64_t target_of(int i) const { return p_.groups != nullptr ? p_.order[row_ + i] : row_ + i; }

  __forceinline__ const T* source_of(int64_t target) const {
    return static_cast<const T*>(p_.x) + source_row(p_, target) * p_.k;
  }

  /// Whether each chunk of the slices from `l` on is aligned, and wholly inside or outside.
  __forceinline__ bool has_whole_chunks(int64_t l) const {
    if (kHasSegments && (l < first_ || l + kDepth > last_)) return false;
    int64_t counts = p_.k;
    if constexpr (F::kIsDense) {
      if ((kAlongK ? w_.k_stride : w_.n_stride) != 1) return false;
      counts |= w_.matrix_stride | (kAlongK ? w_.n_stride : w_.k_stride | w_.n) |
                reinterpret_cast<uint64_t>(w_.codes) / sizeof(T);
    }
    return counts % Inputs::kCount == 0;
  }

  template <bool kIsWhole>
  __forceinline__ void load(const T* const (&sources)[Inputs::kOwn], int64_t l) {
    const int64_t from = l + Inputs::place();
#pragma unroll
    for (int i = 0; i < Inputs::kOwn; ++i) {
      Words<4>& words = inputs_.chunks[i].words;
      if constexpr (kIsWhole) {
        words = {};
        if (from < last_) words = *reinterpret_cast<const Words<4>*>(sources[i] + l);
      } else {
        words = load_one_by_one(sources[i] + l, 1, first_ - from, last_ - from);
      }
    }

    const int64_t column = column_ + (kAlongK ? Weights::line(0) : Weights::place());
    const int64_t depth = l + (kAlongK ? Weights::place() : Weights::line(0));
    const int64_t pitch = Weights::kDown * (kAlongK ? w_.n_stride : w_.k_stride);
    int64_t position = first_weight_ + column * w_.n_stride + depth * w_.k_stride;
    const int64_t left = kAlongK ? last_ - depth : w_.n - column;
    const int lines =
        left <= 0 ? 0 : min(kAlongK ? w_.n - column : last_ - depth, int64_t{kAnyColumns});
#pragma unroll
    for (int i = 0; i < Weights::kOwn; ++i, position += pitch) {
      const int line = i * Weights::kDown;
      weights_.chunks[i] = {};
      if constexpr (kIsWhole || !F::kIsDense) {
        if (line < lines) weights_.chunks[i].load({w_, static_cast<uint64_t>(position)});
      } else if (line < lines && (kAlongK || depth + line >= first_)) {
        weights_.chunks[i].words = load_one_by_one(static_cast<const T*>(w_.codes) + position,
                                                   kAlongK ? w_.k_stride : w_.n_stride,
                                                   kAlongK ? first_ - depth : 0, left);
      }
    }
  }

  /// Where a lane's sums lie in the tile: as the tensor cores leave them.
  static int row_of(int down, int part) { return 16 * down + part / 2 * 8 + warp::quad(); }
  static int column_of(int across, int part) {
    return warp::number() * kWarpColumns + 8 * across + 2 * warp::in_quad() + part % 2;
  }

  __forceinline__ void multiply(const typename Inputs::Room& x, const typename Weights::Room& w) {
    if constexpr (kIsHalf<T>) {
      __syncwarp();
      const int lane = warp::lane();
#pragma unroll
      for (int l = 0; l < kDepth; l += 16) {
        uint32_t right[kAcross / 2][4];
#pragma unroll
        for (int j = 0; j < kAcross / 2; ++j) {
          const int column = warp::number() * kWarpColumns + 16 * j + lane / 16 * 8;
          warp::load_matrices<!kAlongK>(right[j], kAlongK ? &w[column + lane % 8][l + (lane & 8)]
                                                          : &w[l + lane % 16][column]);
        }
#pragma unroll
        for (int i = 0; i < kDown; ++i) {
          uint32_t left[4];
          warp::load_matrices<false>(left, &x[16 * i + lane % 16][l + lane / 16 * 8]);
#pragma unroll
          for (int j = 0; j < kAcross; ++j) {
            warp::mma<T>(sums_[i][j], left, right[j / 2][j % 2 * 2], right[j / 2][j % 2 * 2 + 1]);
          }
        }
      }
    } else {
#pragma unroll 2
      for (int l = 0; l < kDepth; ++l) {
        for_each_sum([&](int row, int column, T& sum) {
          sum = fma(x[row][l], kAlongK ? w[column][l] : w[l][column], sum);
        });
      }
    }
  }

  template <class Visit>
  __forceinline__ void for_each_sum(const Visit& visit) {
#pragma unroll
    for (int i = 0; i < kDown; ++i) {
#pragma unroll
      for (int j = 0; j < 4 * kAcross; ++j) {
        visit(row_of(i, j % 4), column_of(j / 4, j % 4), sums_[i][j / 4][j % 4]);
      }
    }
  }

  __forceinline__ void write(const int64_t (&targets)[kAnyRows]) const {
    struct alignas(2 * sizeof(Out)) Two {
      Out low, high;
    };
    const int columns = min(w_.n - column_, int64_t{kAnyColumns});
#pragma unroll
    for (int i = 0; i < 2 * kDown; ++i) {
      const int part = i % 2 * 2;
      const int row = row_of(i / 2, part);
      if (row >= rows_) return;
      Out* const to = static_cast<Out*>(w_.out) + targets[row] * w_.n + column_;
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
        const int column = column_of(j, 0);
        const Two two{sums_[i / 2][j][part], sums_[i / 2][j][part + 1]};
        if (w_.n % 2 == 0) {
          if (column < columns) *reinterpret_cast<Two*>(to + column) = two;
        } else {
          if (column < columns) to[column] = two.low;
          if (column + 1 < columns) to[column + 1] = two.high;
        }
      }
    }
  }

  const Parameters& p_;
  const Matrix& w_;
  /// The first row, counted through `order` if there is one, and the first column.
  int64_t row_, column_;
  int rows_;
  int64_t first_weight_ = 0;
  /// The range of k.
  int64_t first_ = 0, last_;
  Inputs inputs_;
  Weights weights_;
  Widened<T> sums_[kDown][kAcross][4] = {};
};

}  // namespace mlx_like::cuda::projection

// The rows that share a matrix are cut into blocks of the output. For each block, tiles of the
// weights are unpacked into the cache, and BLAS multiplies by them.
#include "backend/cpu/routines/projection.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <vector>

#include "backend/cpu/libraries/blas.h"
#include "backend/cpu/loops/loops.h"
#include "backend/cpu/routines/unpacking.h"
#include "backend/cpu/threads/thread_pool.h"
#include "backend/cpu/threads/workspace.h"
#include "mlx_like/base/integers.h"

namespace mlx_like::cpu {
namespace {

using Selection = WeightSelection;

constexpr int64_t kBlockHeight = 256;
constexpr int64_t kTileElements = 1 << 16;
/// A multiple of every group size.
constexpr int64_t kTileSide = 256;
/// With few rows, reading the weights is most of the work, and long lines read best.
constexpr int64_t kShortRun = 8;
/// The least multiply-adds that repay handing them to another thread.
constexpr int64_t kTaskWork = 1 << 18;

/// Rows of the output that share a matrix and a range of k.
struct Rows {
  /// Counted through the products in their sorted order.
  int64_t first, count;
};

class Blocks {
 public:
  explicit Blocks(const ProductRun& problem)
      : p_(problem), wide_(accumulator_of(p_.dtype)), along_k_(p_.k_stride == 1), order_(p_.batch) {
    std::iota(order_.begin(), order_.end(), 0);
    const bool is_gathered = p_.options.selection == Selection::gathered;
    if (is_gathered) {
      std::ranges::stable_sort(order_, {}, [&](int64_t product) { return p_.selector[product]; });
    }
    for (int64_t first = 0, end = 1; first < p_.batch; first = end++) {
      while (is_gathered && end < p_.batch && matrix_of(order_[end]) == matrix_of(order_[first])) {
        ++end;
      }
      for (int64_t row = first * p_.m; row < end * p_.m; row += kBlockHeight) {
        rows_.push_back({row, std::min(kBlockHeight, end * p_.m - row)});
        height_ = std::max(height_, rows_.back().count);
      }
    }
    depth_ = std::min(p_.k, along_k_ && height_ <= kShortRun ? kMaxUnpacked : kTileSide);
    width_ = std::min(p_.n, along_k_ ? round_up(kTileElements / depth_, 8) : kTileSide);
    width_ = std::min(width_, kMaxUnpacked);
  }

  int64_t count() const { return std::ssize(rows_) * ceil_div(p_.n, width_); }
  int64_t work_of_each() const { return height_ * width_ * p_.k; }

  void run(int64_t number) const {
    const int64_t across = ceil_div(p_.n, width_);
    const Rows rows = rows_[number / across];
    const int64_t column = number % across * width_;
    const int64_t width = std::min(width_, p_.n - column);
    const int64_t product = order_[rows.first / p_.m];
    const bool has_segments = p_.options.selection == Selection::segments;
    const int64_t first = has_segments ? p_.selector[2 * product] : 0;
    const int64_t last = has_segments ? p_.selector[2 * product + 1] : p_.k;

    const int64_t size = bytes(wide_);
    std::byte* const tile = workspace((width_ * depth_ + height_ * (depth_ + width_)) * size);
    std::byte* const inputs = tile + width_ * depth_ * size;
    const Matrix sums{inputs + height_ * depth_ * size, rows.count, width, width, false};
    std::memset(sums.data, 0, rows.count * width * size);
    for (int64_t l = first; l < last; l += depth_) {
      const int64_t depth = std::min(depth_, last - l);
      for (int64_t i = 0; i < rows.count; ++i) {
        const int64_t row = rows.first + i;
        const int64_t source = order_[row / p_.m] / p_.repeats * p_.m + row % p_.m;
        convert(inputs + i * depth * size, wide_, p_.x + (source * p_.k + l) * bytes(p_.dtype),
                p_.dtype, depth);
      }
      const int64_t origin =
          matrix_of(product) * p_.matrix_stride + column * p_.n_stride + l * p_.k_stride;
      blas_multiply(wide_, {inputs, rows.count, depth, depth, false},
                    weights(origin, depth, width, tile), sums, /*accumulate=*/true);
    }
    for (int64_t i = 0; i < rows.count; ++i) {
      const int64_t row = rows.first + i;
      const int64_t target = order_[row / p_.m] * p_.m + row % p_.m;
      convert(p_.out + (target * p_.n + column) * bytes(p_.out_dtype), p_.out_dtype,
              sums.data + i * width * size, wide_, width);
    }
  }

 private:
  static int64_t bytes(Dtype dtype) { return static_cast<int64_t>(size_of(dtype)); }

  static void convert(void* to, Dtype to_dtype, const void* from, Dtype dtype, int64_t count) {
    if (dtype == to_dtype) {
      std::memcpy(to, from, count * size_of(dtype));
    } else {
      best_loops().cast(dtype, to_dtype)(to, from, nullptr, nullptr, count);
    }
  }

  int64_t matrix_of(int64_t product) const {
    return p_.options.selection == Selection::gathered ? p_.selector[product] : 0;
  }

  /// A tile of the weights as BLAS takes it: where it lies, or else in `room`.
  Matrix weights(int64_t origin, int64_t depth, int64_t width, std::byte* room) const {
    const int64_t lines = along_k_ ? width : depth;
    const int64_t length = along_k_ ? depth : width;
    const int64_t pitch = along_k_ ? p_.n_stride : p_.k_stride;
    const int64_t step = along_k_ ? 1 : p_.n_stride;
    const bool is_dense = p_.options.format.is_dense();
    const auto dense = [&](int64_t position) { return p_.weights + position * bytes(p_.dtype); };
    if (is_dense && p_.dtype == wide_ && step == 1 && pitch >= length) {
      return {const_cast<std::byte*>(dense(origin)), depth, width, pitch, along_k_};
    }
    for (int64_t line = 0; line < lines; ++line) {
      std::byte* const to = room + line * length * bytes(wide_);
      const int64_t start = origin + line * pitch;
      if (!is_dense) {
        unpack_weights({p_.options.format, p_.dtype, p_.weights, p_.scales, p_.biases}, start,
                       length, reinterpret_cast<float*>(to));
      } else if (step == 1) {
        convert(to, wide_, dense(start), p_.dtype, length);
      } else {
        for (int64_t i = 0; i < length; ++i) {
          convert(to + i * bytes(wide_), wide_, dense(start + i * step), p_.dtype, 1);
        }
      }
    }
    return {room, depth, width, length, along_k_};
  }

  const ProductRun& p_;
  const Dtype wide_;
  const bool along_k_;
  /// The products, by their matrix.
  std::vector<int64_t> order_;
  std::vector<Rows> rows_;
  /// The largest extents of a block and of a tile.
  int64_t height_ = 0, width_ = 0, depth_ = 0;
};

}  // namespace

void run_projection(const ProductRun& run) {
  const Blocks blocks(run);
  const int64_t grain = blas_is_threaded() ? blocks.count() : 1 + kTaskWork / blocks.work_of_each();
  parallel_for(blocks.count(), grain, [&blocks](int64_t first, int64_t last) {
    for (int64_t block = first; block < last; ++block) blocks.run(block);
  });
}

}  // namespace mlx_like::cpu

// A convolution's image or result as rows, each of which sums over a window of the other.
#pragma once

#include <algorithm>
#include <vector>

#include "mlx_like/runtime/routines/convolution.h"

namespace mlx_like::cpu {

/// Some positions of the target, all of which use the same taps.
class Windows {
 public:
  using Point = std::array<int64_t, Convolution::kAxes>;

  struct Row {
    /// Counted over the whole target.
    int64_t position;
    int64_t example;
    /// The source's position to which the taps' offsets are added.
    Point corner;
  };

  struct Tap {
    /// In the filter.
    int64_t number;
    Point offset;
  };

  /// If the image is made, it is the target, and its positions that lie a stride apart form a
  /// phase. Otherwise the target is the result, in one phase.
  static int64_t phase_count(const Convolution& convolution);
  Windows(const Convolution& convolution, int64_t phase);

  int64_t row_count() const { return batch_ * axes_[0].count * axes_[1].count * axes_[2].count; }
  int64_t tap_count() const { return axes_[0].taps * axes_[1].taps * axes_[2].taps; }
  Row row(int64_t number) const;
  Tap tap(int64_t number) const;

  /// The source's position, counted over all of it, or −1 if the tap falls outside.
  int64_t source_of(const Row& row, const Tap& tap) const {
    const int64_t line = line_of(row, tap.offset);
    const int64_t x = row.corner[2] + tap.offset[2];
    return line < 0 || x < 0 || x >= axes_[2].source_extent ? -1 : line + x;
  }

  /// Writes a block, in the accumulator's dtype, of the matrix that has these rows and a column for
  /// each tap and channel of one group.
  void gather(int64_t group, int64_t first_row, int64_t height, int64_t first_column, int64_t width,
              std::byte* to) const;

  const Dtype dtype;
  const int64_t groups;
  const std::byte* const source;
  std::byte* const target;
  /// In each group.
  const int64_t source_channels, target_channels;

 private:
  struct Axis {
    int64_t target_extent, first, step, count;
    int64_t source_extent, source_step;
    int64_t filter_extent, first_tap, tap_step, taps;
    int64_t first_offset, offset_step;
  };

  static Axis of_result(const Convolution::Axis& axis);
  static Axis of_image(const Convolution::Axis& axis, int64_t first);

  /// The source's position at the start of the last axis, or −1.
  int64_t line_of(const Row& row, const Point& offset) const {
    int64_t line = row.example;
    for (int i = 0; i < 2; ++i) {
      const int64_t at = row.corner[i] + offset[i];
      if (at < 0 || at >= axes_[i].source_extent) return -1;
      line = line * axes_[i].source_extent + at;
    }
    return line * axes_[2].source_extent;
  }

  int64_t batch_;
  std::array<Axis, Convolution::kAxes> axes_;
};

/// Copies elements that lie side by side between a dtype and its accumulator.
class Converter {
 public:
  Converter(Dtype from, Dtype to);
  void operator()(void* to, const void* from, int64_t count) const;

 private:
  void (*loop_)(void*, const void*, const void*, const void*, size_t);
  size_t size_;
};

/// A filter's gradient is a long sum with few results. So that there is work for many threads, the
/// rows are cut into shares, each with a whole filter of its own in the accumulator's dtype.
class FilterShares {
 public:
  /// Each share is `tasks` tasks.
  FilterShares(const Convolution& convolution, int64_t tasks);

  int64_t count() const { return count_; }
  int64_t first_row(int64_t share) const { return std::min(share * share_rows_, rows_); }
  /// Sets a share's elements from `first` on. With one share, they go straight to the filter.
  void store(int64_t share, int64_t first, const void* sums, int64_t count);
  /// Writes the filter, once all are stored.
  void finish();

 private:
  const Convolution& convolution_;
  const Converter narrow_;
  const int64_t rows_, elements_, count_, share_rows_;
  std::vector<std::byte> sums_;
};

/// The least work, in multiply-adds, that repays handing it to another thread.
inline constexpr int64_t kTaskProducts = 1 << 18;

/// For one channel in each group of both the image and the result.
void run_depthwise(const Convolution& convolution);

}  // namespace mlx_like::cpu

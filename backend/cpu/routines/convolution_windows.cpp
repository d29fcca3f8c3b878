#include "backend/cpu/routines/convolution_windows.h"

#include <cstring>
#include <numeric>

#include "backend/cpu/loops/loops.h"
#include "mlx_like/base/integers.h"

namespace mlx_like::cpu {
namespace {

constexpr int64_t kWantedTasks = 32;
constexpr int64_t kMinShareRows = 512;

bool makes_image(const Convolution& c) { return c.made == Convolution::Part::image; }
int64_t phases_along(const Convolution::Axis& axis) { return std::min(axis.stride, axis.image); }

/// Columns whose elements lie side by side in the source, counted from one tap's first channel.
struct Run {
  Windows::Point offset;
  int64_t first, last;
};

template <class Wide>
void add_shares(std::byte* sums, int64_t shares, int64_t elements) {
  auto* const total = reinterpret_cast<Wide*>(sums);
  for (int64_t share = 1; share < shares; ++share) {
    for (int64_t i = 0; i < elements; ++i) total[i] += total[share * elements + i];
  }
}

}  // namespace

int64_t Windows::phase_count(const Convolution& c) {
  if (!makes_image(c)) return 1;
  return phases_along(c.axes[0]) * phases_along(c.axes[1]) * phases_along(c.axes[2]);
}

Windows::Windows(const Convolution& c, int64_t phase)
    : dtype(c.dtype),
      groups(c.groups),
      source(makes_image(c) ? c.result : c.image),
      target(makes_image(c) ? c.image : c.result),
      source_channels(makes_image(c) ? c.result_channels : c.image_channels),
      target_channels(makes_image(c) ? c.image_channels : c.result_channels),
      batch_(c.batch) {
  for (size_t i = axes_.size(); i-- > 0;) {
    const int64_t phases = phases_along(c.axes[i]);
    axes_[i] = makes_image(c) ? of_image(c.axes[i], phase % phases) : of_result(c.axes[i]);
    phase /= phases;
  }
}

Windows::Axis Windows::of_result(const Convolution::Axis& axis) {
  return {.target_extent = axis.result,
          .first = 0,
          .step = 1,
          .count = axis.result,
          .source_extent = axis.image,
          .source_step = axis.stride,
          .filter_extent = axis.taps,
          .first_tap = 0,
          .tap_step = 1,
          .taps = axis.taps,
          .first_offset = -axis.padding,
          .offset_step = axis.dilation};
}

Windows::Axis Windows::of_image(const Convolution::Axis& axis, int64_t first) {
  const int64_t common = std::gcd(axis.stride, axis.dilation);
  const int64_t tap_step = axis.stride / common;
  const auto reach = [&](int64_t tap) { return first + axis.padding - tap * axis.dilation; };
  const int64_t tried = std::min(tap_step, axis.taps);
  int64_t tap = 0;
  while (tap < tried && reach(tap) % axis.stride != 0) ++tap;
  return {.target_extent = axis.image,
          .first = first,
          .step = axis.stride,
          .count = ceil_div(axis.image - first, axis.stride),
          .source_extent = axis.result,
          .source_step = 1,
          .filter_extent = axis.taps,
          .first_tap = tap,
          .tap_step = tap_step,
          .taps = tap < tried ? ceil_div(axis.taps - tap, tap_step) : 0,
          .first_offset = reach(tap) / axis.stride,
          .offset_step = -axis.dilation / common};
}

Windows::Row Windows::row(int64_t number) const {
  Row row{};
  int64_t scale = 1;
  for (size_t i = axes_.size(); i-- > 0;) {
    const Axis& axis = axes_[i];
    const int64_t index = number % axis.count;
    number /= axis.count;
    row.corner[i] = index * axis.source_step;
    row.position += (axis.first + index * axis.step) * scale;
    scale *= axis.target_extent;
  }
  row.example = number;
  row.position += number * scale;
  return row;
}

Windows::Tap Windows::tap(int64_t number) const {
  Tap tap{};
  int64_t scale = 1;
  for (size_t i = axes_.size(); i-- > 0;) {
    const Axis& axis = axes_[i];
    const int64_t index = number % axis.taps;
    number /= axis.taps;
    tap.offset[i] = axis.first_offset + index * axis.offset_step;
    tap.number += (axis.first_tap + index * axis.tap_step) * scale;
    scale *= axis.filter_extent;
  }
  return tap;
}

void Windows::gather(int64_t group, int64_t first_row, int64_t height, int64_t first_column,
                     int64_t width, std::byte* to) const {
  const Axis& last_axis = axes_[2];
  const int64_t run_taps = groups == 1 && last_axis.offset_step == 1 ? last_axis.taps : 1;
  const int64_t run_length = run_taps * source_channels;
  std::vector<Run> runs;
  for (int64_t column = first_column; column < first_column + width;) {
    const int64_t first = column % run_length;
    const int64_t count = std::min(run_length - first, first_column + width - column);
    runs.push_back({tap(column / run_length * run_taps).offset, first, first + count});
    column += count;
  }

  const Converter widen(dtype, accumulator_of(dtype));
  const size_t size = size_of(dtype);
  const size_t wide_size = size_of(accumulator_of(dtype));
  for (int64_t number = first_row; number < first_row + height; ++number) {
    const Row at = row(number);
    for (const Run& run : runs) {
      const int64_t line = line_of(at, run.offset);
      const int64_t x = at.corner[2] + run.offset[2];
      const auto column_at = [&](int64_t position) {
        return std::clamp<int64_t>(position - x, 0, run_taps) * source_channels;
      };
      const int64_t first = std::max(run.first, column_at(0));
      const int64_t last = line < 0 ? 0 : std::min(run.last, column_at(last_axis.source_extent));
      const size_t bytes = (run.last - run.first) * wide_size;
      if (first != run.first || last != run.last) std::memset(to, 0, bytes);
      if (first < last) {
        const int64_t start = ((line + x) * groups + group) * source_channels + first;
        widen(to + (first - run.first) * wide_size, source + start * size, last - first);
      }
      to += bytes;
    }
  }
}

Converter::Converter(Dtype from, Dtype to)
    : loop_(from == to ? nullptr : best_loops().cast(from, to)), size_(size_of(from)) {}

void Converter::operator()(void* to, const void* from, int64_t count) const {
  if (loop_ == nullptr) {
    std::memcpy(to, from, count * size_);
  } else {
    loop_(to, from, nullptr, nullptr, count);
  }
}

FilterShares::FilterShares(const Convolution& c, int64_t tasks)
    : convolution_(c),
      narrow_(accumulator_of(c.dtype), c.dtype),
      rows_(c.result_positions()),
      elements_(c.groups * c.result_channels * c.taps() * c.image_channels),
      count_(std::max<int64_t>(1, std::min(kWantedTasks / tasks, rows_ / kMinShareRows))),
      share_rows_(ceil_div(rows_, count_)),
      sums_(count_ == 1 ? 0 : count_ * elements_ * size_of(accumulator_of(c.dtype))) {}

void FilterShares::store(int64_t share, int64_t first, const void* sums, int64_t count) {
  if (count_ == 1) {
    narrow_(convolution_.filter + first * size_of(convolution_.dtype), sums, count);
  } else {
    const size_t size = size_of(accumulator_of(convolution_.dtype));
    std::memcpy(&sums_[(share * elements_ + first) * size], sums, count * size);
  }
}

void FilterShares::finish() {
  if (count_ == 1) return;
  const auto add = convolution_.dtype == float64 ? add_shares<double> : add_shares<float>;
  add(sums_.data(), count_, elements_);
  narrow_(convolution_.filter, sums_.data(), elements_);
}

}  // namespace mlx_like::cpu

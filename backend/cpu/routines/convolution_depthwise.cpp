// A depthwise convolution has no products of matrices. Its loops run across the channels.
#include "backend/cpu/routines/convolution_windows.h"
#include "backend/cpu/threads/thread_pool.h"
#include "mlx_like/base/integers.h"

namespace mlx_like::cpu {
namespace {

constexpr int64_t kChannels = 256;
constexpr int64_t kRows = 256;
constexpr int64_t kTaps = 64;

template <class Wide>
void multiply_add(Wide* __restrict sums, const Wide* a, const Wide* b, int64_t count) {
  // A fixed count is vectorised at any level of optimisation.
  constexpr int64_t kLanes = 8;
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    for (int64_t lane = 0; lane < kLanes; ++lane) sums[i + lane] += a[i + lane] * b[i + lane];
  }
  for (; i < count; ++i) sums[i] += a[i] * b[i];
}

/// Some channels of an image or a result.
template <class Wide>
class Channels {
 public:
  Channels(const Convolution& c, const std::byte* data, int64_t first, int64_t count)
      : data_(data + first * size_of(c.dtype)),
        pitch_(c.groups * size_of(c.dtype)),
        count_(count),
        is_half_(is_half(c.dtype)),
        widen_(c.dtype, accumulator_of(c.dtype)) {}

  /// Valid until the next call.
  const Wide* at(int64_t position) {
    const std::byte* const values = data_ + position * pitch_;
    if (!is_half_) return reinterpret_cast<const Wide*>(values);
    widen_(widened_.data(), values, count_);
    return widened_.data();
  }

 private:
  const std::byte* data_;
  size_t pitch_;
  int64_t count_;
  bool is_half_;
  Converter widen_;
  std::array<Wide, kChannels> widened_;
};

std::vector<Windows::Tap> taps_from(const Windows& windows, int64_t first) {
  std::vector<Windows::Tap> taps;
  for (int64_t i = first; i < std::min(first + kTaps, windows.tap_count()); ++i) {
    taps.push_back(windows.tap(i));
  }
  return taps;
}

template <class Wide>
void make_block(const Convolution& c, const Windows& windows, int64_t first_row, int64_t channel) {
  const int64_t height = std::min(kRows, windows.row_count() - first_row);
  const int64_t width = std::min(kChannels, c.groups - channel);
  if (height <= 0) return;
  const size_t size = size_of(c.dtype);
  const Converter widen(c.dtype, accumulator_of(c.dtype));
  Channels<Wide> source(c, windows.source, channel, width);
  std::vector<Wide> sums(height * width);
  std::vector<Wide> weights(std::min(kTaps, windows.tap_count()) * width);
  for (int64_t first_tap = 0; first_tap < windows.tap_count(); first_tap += kTaps) {
    const std::vector<Windows::Tap> taps = taps_from(windows, first_tap);
    for (int64_t i = 0; i < width; ++i) {
      const std::byte* const filter = c.filter + (channel + i) * c.taps() * size;
      for (size_t t = 0; t < taps.size(); ++t) {
        widen(&weights[t * width + i], filter + taps[t].number * size, 1);
      }
    }
    for (int64_t i = 0; i < height; ++i) {
      const Windows::Row row = windows.row(first_row + i);
      for (size_t t = 0; t < taps.size(); ++t) {
        const int64_t from = windows.source_of(row, taps[t]);
        if (from >= 0) multiply_add(&sums[i * width], source.at(from), &weights[t * width], width);
      }
    }
  }
  const Converter narrow(accumulator_of(c.dtype), c.dtype);
  for (int64_t i = 0; i < height; ++i) {
    const int64_t at = windows.row(first_row + i).position * c.groups + channel;
    narrow(windows.target + at * size, &sums[i * width], width);
  }
}

template <class Wide>
void make_filter_block(const Convolution& c, FilterShares& shares, int64_t share, int64_t channel,
                       int64_t first_tap) {
  const Windows windows(c, 0);
  const std::vector<Windows::Tap> taps = taps_from(windows, first_tap);
  const int64_t width = std::min(kChannels, c.groups - channel);
  Channels<Wide> image(c, c.image, channel, width);
  Channels<Wide> result(c, c.result, channel, width);
  // Short running sums lose less to rounding.
  std::vector<Wide> sums(taps.size() * width);
  std::vector<Wide> totals(sums.size());
  const int64_t last = shares.first_row(share + 1);
  for (int64_t first = shares.first_row(share); first < last; first += kRows) {
    for (int64_t number = first; number < std::min(first + kRows, last); ++number) {
      const Windows::Row row = windows.row(number);
      const Wide* const factors = result.at(number);
      for (size_t t = 0; t < taps.size(); ++t) {
        const int64_t from = windows.source_of(row, taps[t]);
        if (from >= 0) multiply_add(&sums[t * width], image.at(from), factors, width);
      }
    }
    for (int64_t i = 0; i < width; ++i) {
      for (size_t t = 0; t < taps.size(); ++t) {
        totals[i * taps.size() + t] += std::exchange(sums[t * width + i], 0);
      }
    }
  }
  for (int64_t i = 0; i < width; ++i) {
    shares.store(share, (channel + i) * c.taps() + first_tap, &totals[i * taps.size()],
                 static_cast<int64_t>(taps.size()));
  }
}

int64_t grain_of(const Convolution& c, int64_t rows) {
  return ceil_div(kTaskProducts, std::min(rows, kTaskProducts) * std::min(c.groups, kChannels) *
                                     std::min(c.taps(), kTaps));
}

}  // namespace

void run_depthwise(const Convolution& c) {
  const int64_t across = ceil_div(c.groups, kChannels);
  if (c.made == Convolution::Part::filter) {
    const auto make = c.dtype == float64 ? make_filter_block<double> : make_filter_block<float>;
    const int64_t tasks = across * ceil_div(c.taps(), kTaps);
    FilterShares shares(c, tasks);
    parallel_for(
        shares.count() * tasks, grain_of(c, shares.first_row(1)), [&](int64_t first, int64_t last) {
          for (int64_t task = first; task < last; ++task) {
            make(c, shares, task / tasks, task % across * kChannels, task % tasks / across * kTaps);
          }
        });
    shares.finish();
    return;
  }
  const auto make = c.dtype == float64 ? make_block<double> : make_block<float>;
  const int64_t phases = Windows::phase_count(c);
  // No phase has more rows than the first.
  const int64_t rows = Windows(c, 0).row_count();
  parallel_for(phases * ceil_div(rows, kRows) * across, grain_of(c, std::min(rows, kRows)),
               [&](int64_t first, int64_t last) {
                 for (int64_t task = first; task < last; ++task) {
                   const int64_t block = task / across;
                   make(c, Windows(c, block % phases), block / phases * kRows,
                        task % across * kChannels);
                 }
               });
}

}  // namespace mlx_like::cpu

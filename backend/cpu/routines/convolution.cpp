// Convolutions as products of blocks of windows, each gathered just before BLAS reads it. The cuts
// depend on the shapes alone, so the result does not change with the number of threads.
#include <cstring>

#include "backend/cpu/libraries/blas.h"
#include "backend/cpu/routines/convolution_windows.h"
#include "backend/cpu/routines/routines.h"
#include "backend/cpu/threads/thread_pool.h"
#include "backend/cpu/threads/workspace.h"
#include "mlx_like/base/integers.h"

namespace mlx_like::cpu {
namespace {

constexpr int64_t kMaxRows = 256;
constexpr int64_t kMaxChannels = 256;
constexpr int64_t kMaxColumns = 512;

/// An extent cut into nearly equal pieces.
struct Cut {
  Cut(int64_t extent, int64_t largest)
      : extent(extent), count(ceil_div(extent, largest)), size(ceil_div(extent, count)) {}

  int64_t first(int64_t piece) const { return piece * size; }
  int64_t length(int64_t piece) const { return std::min(size, extent - first(piece)); }

  int64_t extent, count, size;
};

Matrix packed(std::byte* data, int64_t height, int64_t width) {
  return {data, height, width, width, /*is_transposed=*/false};
}

/// A block of an array in the accumulator's dtype: where it lies, or else copied to `spare`.
Matrix widened(const Matrix& block, Dtype dtype, std::byte* spare) {
  if (!is_half(dtype) && block.pitch <= INT32_MAX) return block;
  const Converter widen(dtype, accumulator_of(dtype));
  for (int64_t row = 0; row < block.height; ++row) {
    widen(spare + row * block.width * size_of(accumulator_of(dtype)),
          block.data + row * block.pitch * size_of(dtype), block.width);
  }
  return packed(spare, block.height, block.width);
}

/// This thread's room for the three blocks of a product.
struct Blocks {
  explicit Blocks(Dtype wide)
      : windows(workspace(3 * kMaxRows * kMaxColumns * size_of(wide))),
        factors(windows + kMaxRows * kMaxColumns * size_of(wide)),
        sums(factors + kMaxRows * kMaxColumns * size_of(wide)) {}

  std::byte* windows;
  std::byte* factors;
  std::byte* sums;
};

template <class Task>
void run_tasks(int64_t count, int64_t products, const Task& task) {
  const int64_t grain = blas_is_threaded() ? count : ceil_div(kTaskProducts, products);
  parallel_for(count, grain, [&](int64_t first, int64_t last) {
    for (int64_t number = first; number < last; ++number) task(number);
  });
}

/// The filter's elements that join some columns of the windows to some of the target's channels.
Matrix filter_block(const Convolution& c, const Windows& windows, int64_t group, int64_t column,
                    int64_t height, int64_t channel, int64_t width, std::byte* spare) {
  const size_t size = size_of(c.dtype);
  const int64_t pitch = c.taps() * c.image_channels;
  std::byte* const filter = c.filter + group * c.result_channels * pitch * size;
  if (c.made == Convolution::Part::result) {
    const Matrix block{filter + (channel * pitch + column) * size, width, height, pitch, false};
    return transposed(widened(block, c.dtype, spare));
  }
  const Dtype wide = accumulator_of(c.dtype);
  const Converter widen(c.dtype, wide);
  int64_t tap = 0;
  for (int64_t i = 0; i < height; ++i) {
    const int64_t from = (column + i) % c.result_channels;
    if (i == 0 || from == 0) tap = windows.tap((column + i) / c.result_channels).number;
    widen(spare + i * width * size_of(wide),
          filter + (from * pitch + tap * c.image_channels + channel) * size, width);
  }
  return packed(spare, height, width);
}

void make_block(const Convolution& c, const Windows& windows, int64_t group, int64_t row,
                int64_t height, int64_t channel, int64_t width) {
  const Dtype wide = accumulator_of(c.dtype);
  const Blocks blocks(wide);
  if (windows.tap_count() == 0) {
    std::memset(blocks.sums, 0, height * width * size_of(wide));
  } else {
    const Cut columns(windows.tap_count() * windows.source_channels, kMaxColumns);
    for (int64_t piece = 0; piece < columns.count; ++piece) {
      const int64_t column = columns.first(piece);
      const int64_t depth = columns.length(piece);
      windows.gather(group, row, height, column, depth, blocks.windows);
      blas_multiply(wide, packed(blocks.windows, height, depth),
                    filter_block(c, windows, group, column, depth, channel, width, blocks.factors),
                    packed(blocks.sums, height, width), /*accumulate=*/piece > 0);
    }
  }
  const Converter narrow(wide, c.dtype);
  for (int64_t i = 0; i < height; ++i) {
    const int64_t at = (windows.row(row + i).position * c.groups + group) * windows.target_channels;
    narrow(windows.target + (at + channel) * size_of(c.dtype),
           blocks.sums + i * width * size_of(wide), width);
  }
}

void make_image_or_result(const Convolution& c) {
  // No phase has more rows than the first.
  const Windows first(c, 0);
  const Cut rows(first.row_count(), kMaxRows);
  const Cut channels(first.target_channels, kMaxChannels);
  const int64_t phases = Windows::phase_count(c);
  const int64_t depth = std::min(ceil_div(c.taps(), phases) * first.source_channels, kTaskProducts);
  run_tasks(phases * rows.count * c.groups * channels.count, rows.size * channels.size * depth,
            [&](int64_t task) {
              const int64_t piece = task % channels.count;
              const int64_t group = task / channels.count % c.groups;
              const int64_t block = task / channels.count / c.groups;
              const Windows windows(c, block % phases);
              const int64_t row = rows.first(block / phases);
              const int64_t height = std::min(rows.size, windows.row_count() - row);
              if (height <= 0) return;
              make_block(c, windows, group, row, height, channels.first(piece),
                         channels.length(piece));
            });
}

void make_filter(const Convolution& c) {
  const Dtype wide = accumulator_of(c.dtype);
  const Windows windows(c, 0);
  const Cut channels(c.result_channels, kMaxChannels);
  const Cut columns(c.taps() * c.image_channels, kMaxColumns);
  const int64_t pitch = c.groups * c.result_channels;
  const int64_t tasks = c.groups * channels.count * columns.count;
  FilterShares shares(c, tasks);
  const auto make = [&](int64_t task) {
    const int64_t column = columns.first(task % columns.count);
    const int64_t width = columns.length(task % columns.count);
    const int64_t piece = task / columns.count % channels.count;
    const int64_t group = task % tasks / columns.count / channels.count;
    const int64_t channel = group * c.result_channels + channels.first(piece);
    const int64_t height = channels.length(piece);
    const int64_t share = task / tasks;
    const int64_t first = shares.first_row(share);
    const int64_t last = shares.first_row(share + 1);
    const Blocks blocks(wide);
    for (int64_t row = first; row < last; row += kMaxRows) {
      const int64_t depth = std::min(kMaxRows, last - row);
      const Matrix results{c.result + (row * pitch + channel) * size_of(c.dtype), depth, height,
                           pitch, false};
      windows.gather(group, row, depth, column, width, blocks.windows);
      blas_multiply(wide, transposed(widened(results, c.dtype, blocks.factors)),
                    packed(blocks.windows, depth, width), packed(blocks.sums, height, width),
                    /*accumulate=*/row > first);
    }
    for (int64_t i = 0; i < height; ++i) {
      shares.store(share, (channel + i) * columns.extent + column,
                   blocks.sums + i * width * size_of(wide), width);
    }
  };
  run_tasks(shares.count() * tasks,
            channels.size * columns.size * std::min(shares.first_row(1), kTaskProducts), make);
  shares.finish();
}

}  // namespace

void run_convolution(const RoutineRun& run) {
  const Convolution c(run);
  if (c.groups > 1 && c.image_channels == 1 && c.result_channels == 1) {
    run_depthwise(c);
  } else if (c.made == Convolution::Part::filter) {
    make_filter(c);
  } else {
    make_image_or_result(c);
  }
}

}  // namespace mlx_like::cpu

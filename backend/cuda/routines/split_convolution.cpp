#include "backend/cuda/routines/split_convolution.h"

#include <algorithm>
#include <cstdlib>

#include "mlx_like/base/integers.h"

namespace mlx_like::cuda {
namespace {

using Part = Convolution::Part;
using split::kLines;
using split::kPanelBytes;

/// The kernels count in 32 bits.
constexpr int64_t kMaxCount = int64_t{1} << 30;

uint32_t narrow(int64_t count) { return static_cast<uint32_t>(count); }

/// The image is made by the same sums with the taps in reverse.
Convolution::Axis as_forwards(Convolution::Axis axis, Part made) {
  if (made == Part::image) {
    std::swap(axis.image, axis.result);
    axis.padding = (axis.taps - 1) * axis.dilation - axis.padding;
  }
  return axis;
}

int64_t padded_extent(const Convolution::Axis& axis) {
  return axis.result + (axis.taps - 1) * axis.dilation;
}

bool has_the_form(const Convolution& c) {
  if (c.dtype != float32 || c.made == Part::filter || c.groups != 1) return false;
  int64_t lines = c.batch;
  for (const Convolution::Axis& given : c.axes) {
    if (given.stride != 1 || lines > kMaxCount ||
        std::max({given.image, given.result, given.taps, given.dilation, std::abs(given.padding)}) >
            kMaxCount / 2) {
      return false;
    }
    lines *= std::min(padded_extent(as_forwards(given, c.made)), kMaxCount + 1);
  }
  return lines <= kMaxCount && std::max(c.image_channels, c.result_channels) <= kMaxCount;
}

split::Factor filter_of(const Convolution& c) {
  const bool is_forwards = c.made == Part::result;
  const int64_t channels = c.image_channels;
  const int64_t lines = is_forwards ? c.result_channels : channels;
  const int64_t depth = is_forwards ? channels : c.result_channels;
  const auto* const filter = reinterpret_cast<const float*>(c.filter);
  return {.elements = is_forwards ? filter : filter + (c.taps() - 1) * channels,
          .matrix_stride = is_forwards ? channels : -channels,
          .line_stride = is_forwards ? c.taps() * channels : 1,
          .k_stride = is_forwards ? 1 : c.taps() * channels,
          .panels = nullptr,
          .matrices = narrow(c.taps()),
          .lines = narrow(lines),
          .panel_count = narrow(ceil_div(lines, kLines)),
          .depth = narrow(depth),
          .steps = narrow(ceil_div(depth, split::kStepDepth)),
          .has_vectors = is_forwards && split::starts_on_vectors(filter, channels) ? 1U : 0U};
}

}  // namespace

std::optional<SplitConvolution> SplitConvolution::of(const Gpu& gpu, int multiprocessors,
                                                     const Convolution& c) {
  if (!has_the_form(c)) return {};
  const SplitConvolution made(c);
  if (!split::is_suitable(gpu, c.taps() * made.p_.b.depth) || made.piece_rows_ <= 0) return {};
  // A library need not multiply by padding.
  const int64_t positions = std::min(c.image_positions(), c.result_positions());
  const double multiplications =
      static_cast<double>(positions * made.piece_rows_) / static_cast<double>(made.rows_) *
      static_cast<double>(c.taps() * c.image_channels * c.result_channels);
  if (!made.work_for(made.piece_rows_).beats(multiplications, multiprocessors)) return {};
  return made;
}

SplitConvolution::SplitConvolution(const Convolution& c) {
  const bool is_forwards = c.made == Part::result;
  p_.b = filter_of(c);
  p_.input = reinterpret_cast<const float*>(is_forwards ? c.image : c.result);
  p_.out = reinterpret_cast<float*>(is_forwards ? c.result : c.image);
  p_.batch = narrow(c.batch);
  p_.has_vectors = split::starts_on_vectors(p_.input, p_.b.depth) ? 1 : 0;
  int64_t lines = c.batch;
  int64_t reach = 0;
  for (int i = 0; i < Convolution::kAxes; ++i) {
    const Convolution::Axis axis = as_forwards(c.axes[i], c.made);
    const int64_t padded = padded_extent(axis);
    p_.axes[i] = {.input = narrow(axis.image),
                  .output = narrow(axis.result),
                  .padded = narrow(padded),
                  .taps = narrow(axis.taps),
                  .padding = static_cast<int32_t>(axis.padding),
                  .dilation = narrow(axis.dilation)};
    lines *= padded;
    reach = reach * padded + padded - axis.result;
  }
  rows_ = ceil_div(lines - reach, kLines);
  halo_ = ceil_div(reach, kLines);
  filter_panels_ = c.taps() * p_.b.panel_count * p_.b.steps;
  const int64_t room =
      (split::kMaxWorkspaceBytes / kPanelBytes - filter_panels_) / p_.b.steps - halo_;
  if (room > 0) piece_rows_ = ceil_div(rows_, ceil_div(rows_, room));
}

split::Work SplitConvolution::work_for(int64_t rows) const {
  return {.panels = filter_panels_ + (rows + halo_) * p_.b.steps,
          .tiles = rows * p_.b.panel_count,
          .steps = int64_t{p_.b.matrices} * p_.b.steps};
}

size_t SplitConvolution::scratch_bytes() const {
  return work_for(piece_rows_).panels * kPanelBytes;
}

void SplitConvolution::launch(const Launch& launch, const split::Kernels& kernels) const {
  split::ConvolutionParameters p = p_;
  p.b.panels = reinterpret_cast<char*>(launch.arguments.scratch);
  p.parts = p.b.panels + filter_panels_ * kPanelBytes;
  for (int64_t first = 0; first < rows_; first += piece_rows_) {
    const int64_t rows = std::min(piece_rows_, rows_ - first);
    const split::Work work = work_for(rows);
    p.tiling = {1, narrow(rows), p.b.panel_count, narrow(work.steps)};
    p.first_line = narrow(first * kLines);
    p.panel_count = narrow(rows + halo_);
    kernels.launch(launch, work, p);
  }
}

}  // namespace mlx_like::cuda

#include "mlx_like/ops/stft.h"

#include <algorithm>

#include "mlx_like/ops/cast.h"
#include "mlx_like/ops/creation.h"
#include "mlx_like/ops/elementwise.h"
#include "mlx_like/ops/indexing.h"
#include "mlx_like/ops/joining.h"
#include "mlx_like/ops/logic.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/views.h"

namespace mlx_like::fft {
namespace {

/// Where the squares of the windows add up to no more than this, nothing is divided by them.
constexpr double kLeastEnvelope = 1e-11;

array pad_last(const array& a, int64_t before, int64_t after, std::string_view mode, Stream s) {
  std::vector<std::pair<int64_t, int64_t>> widths(a.ndim());
  widths.back() = {before, after};
  return pad(a, widths, array(0), mode, s);
}

array whole_window(std::string_view op, int64_t size, std::optional<int64_t> length,
                   const std::optional<array>& window, Stream s) {
  if (size <= 0) fail(op, "n_fft is ", size, ", but must be positive.");
  if (window && (window->ndim() != 1 || is_complex(window->dtype()))) {
    fail(op, "The window is ", window->dtype(), " of shape ", window->shape(),
         ", but must be a real vector.");
  }
  const int64_t used = window ? window->size() : length.value_or(size);
  if (used <= 0 || used > size) {
    fail(op, "The window has ", used, " samples, but needs from 1 to n_fft, which is ", size, ".");
  }
  const int64_t before = (size - used) / 2;
  return pad_last(window ? astype(*window, float32, s) : ones({used}, s), before,
                  size - used - before, "constant", s);
}

int64_t checked_hop(std::string_view op, int64_t size, std::optional<int64_t> given) {
  const int64_t hop = given.value_or(size / 4);
  if (hop <= 0) fail(op, "hop_length is ", hop, ", but must be positive.");
  return hop;
}

/// The place in the signal of each (frame, sample).
array places_of(int64_t frames, int64_t size, int64_t hop, Stream s) {
  const array starts = multiply(nodes::iota(frames, int64, s), nodes::literal(hop, int64), s);
  return add(expand_dims(starts, 1, s), nodes::iota(size, int64, s), s);
}

}  // namespace

array stft(const array& x, int64_t n_fft, std::optional<int64_t> hop_length,
           std::optional<int64_t> win_length, const std::optional<array>& window, bool center,
           std::string_view pad_mode, FFTNorm norm, std::optional<bool> onesided,
           StreamOrDevice s) {
  const Stream stream = to_stream(s);
  const array weights = whole_window("stft", n_fft, win_length, window, stream);
  const int64_t hop = checked_hop("stft", n_fft, hop_length);
  if (x.ndim() == 0 || x.shape(-1) == 0) {
    fail("stft", "A signal of shape ", x.shape(), " has no samples along a last axis.");
  }
  if (center && pad_mode != "reflect" && pad_mode != "constant" && pad_mode != "edge") {
    fail("stft", "pad_mode is '", pad_mode, "', but must be 'reflect', 'constant' or 'edge'.");
  }
  const array signal = center ? pad_last(x, n_fft / 2, n_fft / 2, pad_mode, stream) : x;
  if (signal.shape(-1) < n_fft) {
    fail("stft", "A signal of shape ", x.shape(), " is shorter than n_fft, which is ", n_fft, ".");
  }
  const array places = places_of((signal.shape(-1) - n_fft) / hop + 1, n_fft, hop, stream);
  const array frames = multiply(take(signal, places, -1, stream), weights, stream);
  const bool is_real = !is_complex(x.dtype());
  const bool is_half = onesided.value_or(is_real);
  const array spectra =
      is_real && is_half ? rfft(frames, -1, norm, stream) : fft(frames, -1, norm, stream);
  const int64_t kept = is_half ? n_fft / 2 + 1 : n_fft;
  return swapaxes(nodes::slice_axis(spectra, spectra.ndim() - 1, 0, kept, stream), -1, -2, stream);
}

array istft(const array& spectra, std::optional<int64_t> n_fft, std::optional<int64_t> hop_length,
            std::optional<int64_t> win_length, const std::optional<array>& window, bool center,
            FFTNorm norm, std::optional<bool> onesided, std::optional<int64_t> length,
            StreamOrDevice s) {
  const Stream stream = to_stream(s);
  if (spectra.ndim() < 2 || spectra.shape(-1) == 0) {
    fail("istft", "Spectra of shape ", spectra.shape(), " need to be (..., frequencies, frames).");
  }
  if (length && *length < 0) fail("istft", "The length is ", *length, ", but cannot be negative.");
  const bool is_half = onesided.value_or(true);
  const int64_t bins = spectra.shape(-2);
  const int64_t size = n_fft.value_or(is_half ? 2 * (bins - 1) : bins);
  const array weights = whole_window("istft", size, win_length, window, stream);
  const int64_t hop = checked_hop("istft", size, hop_length);
  if (bins != (is_half ? size / 2 + 1 : size)) {
    fail("istft", "Spectra of shape ", spectra.shape(), " have ", bins,
         " frequencies, but n_fft=", size, " gives ", is_half ? size / 2 + 1 : size, ".");
  }
  const int64_t count = spectra.shape(-1);
  const int64_t total =
      nodes::checked_sum("istft", nodes::checked_product("istft", count - 1, hop), size);
  const array places = places_of(count, size, hop, stream);
  // The terms are (frames, samples, …).
  const auto overlap_added = [&](const array& terms) {
    Shape shape(terms.shape().begin() + 2, terms.shape().end());
    shape.push_back(total);
    return scatter_add(zeros(shape, stream), {places}, terms, {-1}, stream);
  };

  const array rows = swapaxes(spectra, -1, -2, stream);
  const array frames =
      is_half ? irfft(rows, size, -1, norm, stream) : real(ifft(rows, -1, norm, stream), stream);
  const array sums = overlap_added(
      moveaxis(moveaxis(multiply(frames, weights, stream), -1, 0, stream), -1, 0, stream));
  const array envelope = overlap_added(expand_dims(square(weights, stream), 0, stream));
  const array is_covered = greater(envelope, nodes::number(kLeastEnvelope), stream);
  const array signal = divide(sums, where(is_covered, envelope, nodes::number(1), stream), stream);

  const int64_t margin = center ? size / 2 : 0;
  const int64_t wanted = length.value_or(total - 2 * margin);
  const int64_t kept = std::min(wanted, total - margin);
  return pad_last(nodes::slice_axis(signal, signal.ndim() - 1, margin, margin + kept, stream), 0,
                  wanted - kept, "constant", stream);
}

}  // namespace mlx_like::fft

// Discrete Fourier transforms.
#pragma once

#include <vector>

#include "mlx_like/array/array.h"

namespace mlx_like::fft {

/// Which direction is divided by the number of points. With Ortho, both are by its square root.
enum class FFTNorm : uint8_t { Backward, Ortho, Forward };

// Each transform comes over one axis (`fft`), the last two (`fft2`), and all (`fftn`), or over the
// axes that are given. A signal is cut or padded with zeros to the lengths `n`.
#define MLX_LIKE_TRANSFORM(name)                                                                 \
  array name(const array& a, int64_t n, int axis, FFTNorm norm = {}, StreamOrDevice s = {});     \
  array name(const array& a, int axis = -1, FFTNorm norm = {}, StreamOrDevice s = {});           \
  array name##2(const array& a, const Shape& n, const std::vector<int>& axes, FFTNorm norm = {}, \
                StreamOrDevice s = {});                                                          \
  array name##2(const array& a, const std::vector<int>& axes = {-2, -1}, FFTNorm norm = {},      \
                StreamOrDevice s = {});                                                          \
  array name##n(const array& a, const Shape& n, const std::vector<int>& axes, FFTNorm norm = {}, \
                StreamOrDevice s = {});                                                          \
  array name##n(const array& a, const std::vector<int>& axes, FFTNorm norm = {},                 \
                StreamOrDevice s = {});                                                          \
  array name##n(const array& a, FFTNorm norm = {}, StreamOrDevice s = {})

/// The transform and its inverse, in complex64.
MLX_LIKE_TRANSFORM(fft);
MLX_LIKE_TRANSFORM(ifft);
/// From float32 to the first n / 2 + 1 bins of the last of the axes.
MLX_LIKE_TRANSFORM(rfft);
/// The way back. By default the last length is even.
MLX_LIKE_TRANSFORM(irfft);

#undef MLX_LIKE_TRANSFORM

/// The frequency of each bin of `fft` or `rfft`, for `n` samples that are `d` apart.
array fftfreq(int64_t n, double d = 1, StreamOrDevice s = {});
array rfftfreq(int64_t n, double d = 1, StreamOrDevice s = {});

/// Moves the zero frequency to the middle of the given axes, or of all.
array fftshift(const array& a, const std::vector<int>& axes, StreamOrDevice s = {});
array fftshift(const array& a, StreamOrDevice s = {});
/// Moves it back.
array ifftshift(const array& a, const std::vector<int>& axes, StreamOrDevice s = {});
array ifftshift(const array& a, StreamOrDevice s = {});

}  // namespace mlx_like::fft

// Fourier transforms of a signal's overlapping frames.
#pragma once

#include <optional>
#include <string_view>

#include "mlx_like/ops/fft.h"

namespace mlx_like::fft {

/// The spectra of the last axis's frames, as (…, frequencies, frames). A frame has `n_fft` samples,
/// and starts `hop_length` after the one before: by default a quarter of that. It is multiplied by
/// `window`, or else by `win_length` ones, in its middle.
///
/// With `center`, the signal first gains half a frame at each end, in the mode "reflect",
/// "constant" or "edge". `onesided` drops the negative frequencies, by default for a real signal.
array stft(const array& x, int64_t n_fft = 2048, std::optional<int64_t> hop_length = {},
           std::optional<int64_t> win_length = {}, const std::optional<array>& window = {},
           bool center = true, std::string_view pad_mode = "reflect", FFTNorm norm = {},
           std::optional<bool> onesided = {}, StreamOrDevice s = {});

/// The real signal whose `stft` with these arguments is nearest to the spectra, cut or padded with
/// zeros to `length`. By default they are one-sided, and `n_fft` is even.
array istft(const array& spectra, std::optional<int64_t> n_fft = {},
            std::optional<int64_t> hop_length = {}, std::optional<int64_t> win_length = {},
            const std::optional<array>& window = {}, bool center = true, FFTNorm norm = {},
            std::optional<bool> onesided = {}, std::optional<int64_t> length = {},
            StreamOrDevice s = {});

}  // namespace mlx_like::fft

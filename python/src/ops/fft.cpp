#include "mlx_like/ops/fft.h"
#include "mlx_like/ops/stft.h"
#include "python/src/binding/function.h"

namespace mlx_like::python {

using fft::FFTNorm;

template <>
struct Parameter<FFTNorm> {
  static FFTNorm from(Argument argument) {
    const auto name = argument.as<std::string>();
    if (name == "backward") return FFTNorm::Backward;
    if (name == "ortho") return FFTNorm::Ortho;
    if (name == "forward") return FFTNorm::Forward;
    fail(argument.op, "The norm must be 'backward', 'ortho' or 'forward', not '", name, "'.");
  }
  static std::string annotation() { return "str"; }
};

namespace {

using Axes = std::vector<int>;

template <array (*kSized)(const array&, int64_t, int, FFTNorm, StreamOrDevice),
          array (*kWhole)(const array&, int, FFTNorm, StreamOrDevice)>
array over_axis(const array& a, std::optional<int64_t> n, int axis, FFTNorm norm,
                StreamOrDevice s) {
  return n ? kSized(a, *n, axis, norm, s) : kWhole(a, axis, norm, s);
}

template <array (*kSized)(const array&, const Shape&, const Axes&, FFTNorm, StreamOrDevice),
          array (*kWhole)(const array&, const Axes&, FFTNorm, StreamOrDevice),
          array (*kAll)(const array&, FFTNorm, StreamOrDevice)>
array over_axes(const array& a, Argument lengths, const std::optional<Axes>& axes, FFTNorm norm,
                StreamOrDevice s) {
  if (lengths.is_none()) return axes ? kWhole(a, *axes, norm, s) : kAll(a, norm, s);
  if (!axes) fail(lengths.op, "With the lengths `s`, name their `axes` too.");
  return kSized(a, lengths.as<Shape>(), *axes, norm, s);
}

template <array (*kSome)(const array&, const Axes&, StreamOrDevice),
          array (*kAll)(const array&, StreamOrDevice)>
array shift(const array& a, const std::optional<Axes>& axes, StreamOrDevice s) {
  return axes ? kSome(a, *axes, s) : kAll(a, s);
}

}  // namespace

void bind_fft(nb::module_& core) {
  using namespace fft;
  nb::module_ m = core.def_submodule("fft", "Discrete Fourier transforms, in single precision.");

  const auto family = [&m](std::string_view name, std::string_view doc, auto one, auto two,
                           auto all) {
    const auto text = [&](std::string_view where) {
      return concat(doc, "\n\n", where,
                    " `norm` names the direction that is divided by the number of points; with "
                    "'ortho', both are by its square root.");
    };
    constexpr std::string_view kLengths = "(a, s: Sequence[int] | None = None, axes=";
    constexpr std::string_view kRest = ", norm='backward', stream=None)";
    def(m, concat(name, "(a, n=None, axis=-1", kRest),
        text("The signal runs along `axis`, and is cut or padded with zeros to the length `n`."),
        one);
    def(m, concat(name, '2', kLengths, "[-2, -1]", kRest),
        text("The signal spans `axes`, and is cut or padded with zeros to the lengths `s`."), two);
    def(m, concat(name, 'n', kLengths, "None", kRest),
        text(
            "The signal spans `axes`, or all, and is cut or padded with zeros to the lengths `s`."),
        all);
  };
#define MLX_LIKE_FAMILY(name, doc)                                        \
  family(#name, doc, over_axis<mlx_like::fft::name, mlx_like::fft::name>, \
         over_axes<name##2, name##2, name##n>, over_axes<name##n, name##n, name##n>)
  MLX_LIKE_FAMILY(fft, "The spectrum of a complex signal.");
  MLX_LIKE_FAMILY(ifft, "The complex signal that has this spectrum.");
  MLX_LIKE_FAMILY(rfft, "The spectrum of a real signal: n // 2 + 1 bins on the last of the axes.");
  MLX_LIKE_FAMILY(irfft, "The real signal that has this half spectrum, by default of even length.");
#undef MLX_LIKE_FAMILY

  def(m,
      "stft(x, n_fft=2048, hop_length=None, win_length=None, window=None, center=True, "
      "pad_mode='reflect', norm='backward', onesided=None, stream=None)",
      "The spectra of the last axis's overlapping frames, as (..., frequencies, frames).\n\n"
      "A frame has `n_fft` samples, and starts `hop_length` after the one before: by default a\n"
      "quarter of that. It is multiplied by `window`, or else by `win_length` ones, in its "
      "middle.\n"
      "With `center`, the signal first gains half a frame at each end, in the mode 'reflect',\n"
      "'constant' or 'edge'. `onesided` drops the negative frequencies, by default if x is real.",
      [](const array& x, int64_t n_fft, std::optional<int64_t> hop, std::optional<int64_t> used,
         const std::optional<array>& window, bool center, const std::string& mode, FFTNorm norm,
         std::optional<bool> onesided, StreamOrDevice s) {
        return stft(x, n_fft, hop, used, window, center, mode, norm, onesided, s);
      });
  def(m,
      "istft(stft_matrix, n_fft=None, hop_length=None, win_length=None, window=None, center=True, "
      "norm='backward', onesided=None, length=None, stream=None)",
      "Undoes `stft`, and cuts the real signal to `length`, or pads it with zeros.\n\n"
      "By default the spectra are one-sided, and `n_fft` is even.",
      istft);
  def(m, "fftfreq(n, d=1.0, stream=None)",
      "The frequency of each bin of `fft`, for `n` samples that are `d` apart.", fftfreq);
  def(m, "rfftfreq(n, d=1.0, stream=None)",
      "The frequency of each bin of `rfft`, for `n` samples that are `d` apart.", rfftfreq);
  def(m, "fftshift(a, axes=None, stream=None)",
      "Moves the zero frequency to the middle of these axes, or of all.",
      shift<fftshift, fftshift>);
  def(m, "ifftshift(a, axes=None, stream=None)", "Undoes `fftshift`.", shift<ifftshift, ifftshift>);
}

}  // namespace mlx_like::python

#include <array>

#include "mlx_like/ops/convolution.h"
#include "python/src/binding/function.h"

namespace mlx_like::python {
namespace {

using Pair = std::pair<int, int>;
using Triple = std::tuple<int, int, int>;

/// A number for each of `kAxes` axes, or one for all.
template <class Tuple, size_t kAxes = std::tuple_size_v<Tuple>>
struct ForEachAxis {
  static Tuple from(Argument argument) {
    const std::string expected = concat("an int or a sequence of ", kAxes, " ints");
    std::array<int, kAxes> values{};
    if (is_integer_like(argument.object)) {
      values.fill(argument.as<int>());
    } else {
      const nb::tuple items = items_of(argument, expected);
      if (items.size() != kAxes) argument.reject(expected);
      for (size_t i = 0; i < kAxes; ++i) values[i] = argument.part(items[i]).as<int>();
    }
    return std::make_from_tuple<Tuple>(values);
  }
  static std::string annotation() { return "int | Sequence[int]"; }
};

}  // namespace

template <>
struct Parameter<Pair> : ForEachAxis<Pair> {};
template <>
struct Parameter<Triple> : ForEachAxis<Triple> {};

namespace {

array convolve_generally(const array& input, const array& weight, const std::vector<int>& stride,
                         Argument padding, const std::vector<int>& kernel_dilation,
                         const std::vector<int>& input_dilation, int groups, bool flip,
                         StreamOrDevice s) {
  nb::tuple ends;
  if (is_list_or_tuple(padding.object)) ends = items_of(padding, "a sequence");
  const bool has_ends = ends.size() == 2 && !is_integer_like(ends[0]);
  const auto end = [&](size_t i) {
    return (has_ends ? padding.part(ends[i]) : padding).as<std::vector<int>>();
  };
  return conv_general(input, weight, stride, end(0), end(1), kernel_dilation, input_dilation,
                      groups, flip, s);
}

}  // namespace

void bind_convolution(nb::module_& m) {
  const auto plain = [&](int axes, const char* positions, auto function) {
    def(m,
        concat("conv", axes,
               "d(input, weight, /, stride=1, padding=0, dilation=1, groups=1, *, stream=None)"),
        concat("Correlates `input`, of shape (batch, ", positions,
               ", channels), with `weight`.\n\n", "That has the shape (output channels, ",
               positions, ", channels / groups)."),
        function);
  };
  const auto transposed = [&](int axes, auto function) {
    def(m,
        concat("conv_transpose", axes,
               "d(input, weight, /, stride=1, padding=0, dilation=1, output_padding=0, groups=1, "
               "*, stream=None)"),
        concat("Adds `weight`, scaled by each input position, at `stride` times that position.\n\n"
               "Then `padding` is cropped from both ends, and `output_padding` is given back at "
               "the far one.\nThe arrays' axes are those of conv",
               axes, "d."),
        function);
  };
  plain(1, "length", conv1d);
  plain(2, "height, width", conv2d);
  plain(3, "depth, height, width", conv3d);
  transposed(1, conv_transpose1d);
  transposed(2, conv_transpose2d);
  transposed(3, conv_transpose3d);
  def(m,
      "conv_general(input, weight, /, stride=1, "
      "padding: int | Sequence[int] | tuple[Sequence[int], Sequence[int]] = 0, kernel_dilation=1, "
      "input_dilation=1, groups=1, flip=False, *, stream=None)",
      "Correlates, or with `flip` convolves, along the one to three axes between batch and "
      "channels.\n\n"
      "The input is first spread out by `input_dilation`, and then padded with zeros, or cropped\n"
      "where `padding` is negative. Two sequences pad the near ends and the far ends.",
      convolve_generally);
  def(m, "convolve(a, v, /, mode='full', *, stream=None)",
      "The convolution of two vectors.\n\n"
      "It is taken wherever they overlap ('full'), at the length of the longer ('same'), or only\n"
      "where one covers the other ('valid').",
      [](const array& a, const array& v, const std::string& mode, StreamOrDevice s) {
        return convolve(a, v, mode, s);
      });
}

}  // namespace mlx_like::python

// An input is (batch, positions..., channels), with one to three axes of positions, and a weight is
// (output channels, taps..., input channels ÷ groups). The input must be floating.
#pragma once

#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "mlx_like/array/array.h"

namespace mlx_like {

/// Correlates the input with the weight, or with `flip` convolves them. The input is first spread
/// out by `input_dilation` and then padded with zeros, or cropped where the padding is negative.
/// A list has a number for each axis, one for all, or none for the default.
array conv_general(const array& input, const array& weight, const std::vector<int>& stride = {},
                   const std::vector<int>& padding_low = {},
                   const std::vector<int>& padding_high = {},
                   const std::vector<int>& kernel_dilation = {},
                   const std::vector<int>& input_dilation = {}, int groups = 1, bool flip = false,
                   StreamOrDevice s = {});
/// With the same padding at both ends.
array conv_general(const array& input, const array& weight, const std::vector<int>& stride,
                   const std::vector<int>& padding, const std::vector<int>& kernel_dilation,
                   const std::vector<int>& input_dilation, int groups, bool flip = false,
                   StreamOrDevice s = {});

/// `conv_general` over one, two or three axes of positions.
array conv1d(const array& input, const array& weight, int stride = 1, int padding = 0,
             int dilation = 1, int groups = 1, StreamOrDevice s = {});
array conv2d(const array& input, const array& weight, const std::pair<int, int>& stride = {1, 1},
             const std::pair<int, int>& padding = {0, 0},
             const std::pair<int, int>& dilation = {1, 1}, int groups = 1, StreamOrDevice s = {});
array conv3d(const array& input, const array& weight,
             const std::tuple<int, int, int>& stride = {1, 1, 1},
             const std::tuple<int, int, int>& padding = {0, 0, 0},
             const std::tuple<int, int, int>& dilation = {1, 1, 1}, int groups = 1,
             StreamOrDevice s = {});

// Each input position adds the weight, scaled, to the output at `stride` times that position. Then
// `padding` is cropped from both ends, and `output_padding` is given back at the far one.

/// Over one, two or three axes of positions.
array conv_transpose1d(const array& input, const array& weight, int stride = 1, int padding = 0,
                       int dilation = 1, int output_padding = 0, int groups = 1,
                       StreamOrDevice s = {});
array conv_transpose2d(const array& input, const array& weight,
                       const std::pair<int, int>& stride = {1, 1},
                       const std::pair<int, int>& padding = {0, 0},
                       const std::pair<int, int>& dilation = {1, 1},
                       const std::pair<int, int>& output_padding = {0, 0}, int groups = 1,
                       StreamOrDevice s = {});
array conv_transpose3d(const array& input, const array& weight,
                       const std::tuple<int, int, int>& stride = {1, 1, 1},
                       const std::tuple<int, int, int>& padding = {0, 0, 0},
                       const std::tuple<int, int, int>& dilation = {1, 1, 1},
                       const std::tuple<int, int, int>& output_padding = {0, 0, 0}, int groups = 1,
                       StreamOrDevice s = {});

/// The convolution of two vectors: wherever they overlap ("full"), as long as the longer ("same"),
/// or only where one covers the other ("valid").
array convolve(const array& a, const array& v, std::string_view mode = "full",
               StreamOrDevice s = {});

}  // namespace mlx_like

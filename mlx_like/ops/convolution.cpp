#include "mlx_like/ops/convolution.h"

#include <algorithm>

#include "mlx_like/base/integers.h"
#include "mlx_like/ops/cast.h"
#include "mlx_like/ops/creation.h"
#include "mlx_like/ops/nodes/convolution_node.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/slicing.h"
#include "mlx_like/ops/views.h"

namespace mlx_like {
namespace {

using Part = Convolution::Part;

/// Each list has a number for each axis of positions.
struct Settings {
  Shape stride, padding_low, padding_high, kernel_dilation, input_dilation;
  int64_t groups = 1;
  bool flip = false;
};

Shape list_of(int value) { return {value}; }
Shape list_of(const std::pair<int, int>& values) { return {values.first, values.second}; }
Shape list_of(const std::tuple<int, int, int>& values) {
  return {std::get<0>(values), std::get<1>(values), std::get<2>(values)};
}

bool is_all_ones(const Shape& values) {
  return std::ranges::all_of(values, [](int64_t value) { return value == 1; });
}

void check_positive(std::string_view op, std::string_view name, const Shape& values) {
  if (std::ranges::min(values) < 1) fail(op, "The ", name, " must be positive, not ", values, ".");
}

void check_operands(std::string_view op, const array& input, const array& weight, size_t axes,
                    int64_t groups) {
  if (!is_floating(input.dtype()) || is_complex(weight.dtype())) {
    fail(op, "The input must be floating and the weight real, but they are ", input.dtype(),
         " and ", weight.dtype(), ". Convert them with astype.");
  }
  if (input.shape().size() != axes + 2 || weight.ndim() != input.ndim()) {
    fail(op, "The input, of shape ", input.shape(), ", and the weight, of shape ", weight.shape(),
         ", must each have ", axes + 2, " axes, with the channels last.");
  }
  if (groups < 1 || weight.shape(0) % groups != 0) {
    fail(op, "The weight's ", weight.shape(0), " output channels do not make ", groups,
         " equal groups.");
  }
  if (input.shape(-1) % groups != 0 || input.shape(-1) / groups != weight.shape(-1)) {
    fail(op, "The input, of shape ", input.shape(), ", has ", input.shape(-1),
         " channels, but the weight, of shape ", weight.shape(), ", takes ", groups, " × ",
         weight.shape(-1), ". Channels are the last axis of both.");
  }
}

/// The length of `count` elements that lie `step` apart.
int64_t span_of(std::string_view op, int64_t count, int64_t step) {
  return count == 0 ? 0 : nodes::checked_product(op, count - 1, step) + 1;
}

Shape output_shape(std::string_view op, const Shape& input, const Shape& weight,
                   const Settings& settings) {
  Shape shape{input[0]};
  for (size_t i = 0; i < settings.stride.size(); ++i) {
    const int64_t padded = span_of(op, input[i + 1], settings.input_dilation[i]) +
                           settings.padding_low[i] + settings.padding_high[i];
    const int64_t window = span_of(op, weight[i + 1], settings.kernel_dilation[i]);
    if (padded < window) {
      fail(op, "On axis ", i + 1, " the weight, of shape ", weight, ", spans ", window,
           " positions, but the input, of shape ", input, ", has only ", padded,
           " once it is padded. Change the padding.");
    }
    shape.push_back((padded - window) / settings.stride[i] + 1);
  }
  shape.push_back(weight[0]);
  check_shape(op, shape);
  return shape;
}

array with_taps_reversed(const array& weight, Stream s) {
  return flip(weight, consecutive(weight.ndim() - 2, 1), s);
}

/// Within each group, the input channels become the output channels.
array with_channels_exchanged(const array& weight, int64_t groups, Stream s) {
  const array grouped = unflatten(weight, 0, {groups, weight.shape(0) / groups}, s);
  return flatten(swapaxes(grouped, 1, -1, s), 0, 1, s);
}

array spread_out(std::string_view op, const array& input, const Shape& dilation, Stream s) {
  Shape shape = input.shape();
  Shape steps(shape.size(), 1);
  for (size_t i = 0; i < dilation.size(); ++i) {
    shape[i + 1] = span_of(op, shape[i + 1], dilation[i]);
    steps[i + 1] = dilation[i];
  }
  check_shape(op, shape);
  return slice_update(zeros(shape, input.dtype(), s), input, Shape(shape.size(), 0), shape, steps,
                      s);
}

array correlate(std::string_view op, const array& input, const array& weight,
                const Settings& settings, StreamOrDevice where) {
  const size_t axes = settings.stride.size();
  check_operands(op, input, weight, axes, settings.groups);
  check_positive(op, "stride", settings.stride);
  check_positive(op, "dilation", settings.kernel_dilation);
  check_positive(op, "input dilation", settings.input_dilation);
  Shape shape = output_shape(op, input.shape(), weight.shape(), settings);

  const Stream s = to_stream(where);
  const Dtype dtype = promote_types(input.dtype(), weight.dtype());
  array x = astype(input, dtype, s);
  array w = astype(weight, dtype, s);
  const bool is_spread = !is_all_ones(settings.input_dilation);
  Integers parameters;
  if (is_spread && is_all_ones(settings.stride)) {
    // This is the adjoint of a strided correlation, whose taps run the other way.
    for (size_t i = 0; i < axes; ++i) {
      const int64_t dilation = settings.kernel_dilation[i];
      parameters.push_back(settings.input_dilation[i]);
      parameters.push_back((w.shape()[i + 1] - 1) * dilation - settings.padding_low[i]);
      parameters.push_back(dilation);
    }
    if (!settings.flip) w = with_taps_reversed(w, s);
    return nodes::convolution(Part::image, with_channels_exchanged(w, settings.groups, s), x,
                              std::move(shape), std::move(parameters), s);
  }
  for (size_t i = 0; i < axes; ++i) {
    parameters.push_back(settings.stride[i]);
    parameters.push_back(settings.padding_low[i]);
    parameters.push_back(settings.kernel_dilation[i]);
  }
  if (is_spread) x = spread_out(op, x, settings.input_dilation, s);
  if (settings.flip) w = with_taps_reversed(w, s);
  return nodes::convolution(Part::result, x, w, std::move(shape), std::move(parameters), s);
}

array plain(std::string_view op, const array& input, const array& weight, const Shape& stride,
            const Shape& padding, const Shape& dilation, int groups, StreamOrDevice s) {
  return correlate(op, input, weight,
                   {stride, padding, padding, dilation, Shape(stride.size(), 1), groups}, s);
}

array transposed(std::string_view op, const array& input, const array& weight, const Shape& stride,
                 const Shape& padding, const Shape& dilation, const Shape& output_padding,
                 int groups, StreamOrDevice s) {
  check_operands(op, input, weight, stride.size(), groups);
  check_positive(op, "stride", stride);
  check_positive(op, "dilation", dilation);
  Settings settings{Shape(stride.size(), 1), {}, {}, dilation, stride, groups, /*flip=*/true};
  for (size_t i = 0; i < stride.size(); ++i) {
    const int64_t margin = span_of(op, weight.shape()[i + 1], dilation[i]) - 1 - padding[i];
    settings.padding_low.push_back(margin);
    settings.padding_high.push_back(margin + output_padding[i]);
  }
  return correlate(op, input, weight, settings, s);
}

}  // namespace

array conv_general(const array& input, const array& weight, const std::vector<int>& stride,
                   const std::vector<int>& padding_low, const std::vector<int>& padding_high,
                   const std::vector<int>& kernel_dilation, const std::vector<int>& input_dilation,
                   int groups, bool flip, StreamOrDevice s) {
  constexpr std::string_view kOp = "conv_general";
  if (input.ndim() < 3 || input.ndim() > Convolution::kAxes + 2) {
    fail(kOp, "The input must have a batch axis, one to three axes of positions and a channel ",
         "axis, but its shape is ", input.shape(), ".");
  }
  const size_t axes = input.ndim() - 2;
  const auto for_each_axis = [&](std::string_view name, const std::vector<int>& given, int usual) {
    if (given.size() <= 1) return Shape(axes, given.empty() ? usual : given[0]);
    Shape values(given.begin(), given.end());
    if (values.size() != axes) {
      fail(kOp, "The ", name, ' ', values, " must have one number, or one for each of the ", axes,
           " axes of positions.");
    }
    return values;
  };
  return correlate(
      kOp, input, weight,
      {for_each_axis("stride", stride, 1), for_each_axis("padding", padding_low, 0),
       for_each_axis("padding", padding_high, 0), for_each_axis("dilation", kernel_dilation, 1),
       for_each_axis("input dilation", input_dilation, 1), groups, flip},
      s);
}

array conv_general(const array& input, const array& weight, const std::vector<int>& stride,
                   const std::vector<int>& padding, const std::vector<int>& kernel_dilation,
                   const std::vector<int>& input_dilation, int groups, bool flip,
                   StreamOrDevice s) {
  return conv_general(input, weight, stride, padding, padding, kernel_dilation, input_dilation,
                      groups, flip, s);
}

array conv1d(const array& input, const array& weight, int stride, int padding, int dilation,
             int groups, StreamOrDevice s) {
  return plain("conv1d", input, weight, list_of(stride), list_of(padding), list_of(dilation),
               groups, s);
}

array conv2d(const array& input, const array& weight, const std::pair<int, int>& stride,
             const std::pair<int, int>& padding, const std::pair<int, int>& dilation, int groups,
             StreamOrDevice s) {
  return plain("conv2d", input, weight, list_of(stride), list_of(padding), list_of(dilation),
               groups, s);
}

array conv3d(const array& input, const array& weight, const std::tuple<int, int, int>& stride,
             const std::tuple<int, int, int>& padding, const std::tuple<int, int, int>& dilation,
             int groups, StreamOrDevice s) {
  return plain("conv3d", input, weight, list_of(stride), list_of(padding), list_of(dilation),
               groups, s);
}

array conv_transpose1d(const array& input, const array& weight, int stride, int padding,
                       int dilation, int output_padding, int groups, StreamOrDevice s) {
  return transposed("conv_transpose1d", input, weight, list_of(stride), list_of(padding),
                    list_of(dilation), list_of(output_padding), groups, s);
}

array conv_transpose2d(const array& input, const array& weight, const std::pair<int, int>& stride,
                       const std::pair<int, int>& padding, const std::pair<int, int>& dilation,
                       const std::pair<int, int>& output_padding, int groups, StreamOrDevice s) {
  return transposed("conv_transpose2d", input, weight, list_of(stride), list_of(padding),
                    list_of(dilation), list_of(output_padding), groups, s);
}

array conv_transpose3d(const array& input, const array& weight,
                       const std::tuple<int, int, int>& stride,
                       const std::tuple<int, int, int>& padding,
                       const std::tuple<int, int, int>& dilation,
                       const std::tuple<int, int, int>& output_padding, int groups,
                       StreamOrDevice s) {
  return transposed("conv_transpose3d", input, weight, list_of(stride), list_of(padding),
                    list_of(dilation), list_of(output_padding), groups, s);
}

array convolve(const array& a, const array& v, std::string_view mode, StreamOrDevice s) {
  if (a.ndim() != 1 || v.ndim() != 1 || a.size() == 0 || v.size() == 0) {
    fail("convolve", "Both arrays must be vectors that are not empty, but their shapes are ",
         a.shape(), " and ", v.shape(), ".");
  }
  const array& signal = a.size() < v.size() ? v : a;
  const array& taps = a.size() < v.size() ? a : v;
  Settings settings{{1}, {0}, {0}, {1}, {1}, /*groups=*/1, /*flip=*/true};
  if (mode == "full") {
    settings.padding_low = settings.padding_high = {taps.size() - 1};
  } else if (mode == "same") {
    settings.padding_low = {taps.size() / 2};
    settings.padding_high = {(taps.size() - 1) / 2};
  } else if (mode != "valid") {
    fail("convolve", "The mode must be 'full', 'same' or 'valid', not '", mode, "'.");
  }
  return flatten(correlate("convolve", reshape(signal, {1, -1, 1}, s), reshape(taps, {1, -1, 1}, s),
                           settings, s),
                 s);
}

}  // namespace mlx_like

#include "mlx_like/ops/nodes/convolution_node.h"

#include <algorithm>

#include "mlx_like/ops/creation.h"
#include "mlx_like/ops/joining.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/products.h"
#include "mlx_like/ops/views.h"

namespace mlx_like::nodes {
namespace {

using Part = Convolution::Part;

constexpr int64_t kMaxLightProducts = int64_t{1} << 24;
/// A sequence has a new length each time, and with so few taps its cost is mostly that of a copy.
constexpr int64_t kMaxLightTapsOfSequence = 8;

bool is_light(const Shape& filter, const Shape& result) {
  if (filter.back() != 1) return false;
  const int64_t taps = element_count(filter) / filter[0];
  return element_count(result) <= kMaxLightProducts / taps ||
         (filter.size() == 3 && taps <= kMaxLightTapsOfSequence);
}

/// The zeros to add at the two ends of one of the image's axes, or if negative, what to crop.
struct Margin {
  int axis;
  int64_t near, far;
};
using Margins = SmallVector<Margin, Convolution::kAxes>;

/// Makes the parameters' padding even, and returns what is left for the image itself to hold.
Margins take_margins(const Shape& image, const Shape& filter, const Shape& result,
                     Integers& parameters) {
  Margins margins;
  for (size_t i = 1; i + 1 < image.size(); ++i) {
    int64_t* const steps = &parameters[3 * (i - 1)];
    const Convolution::Axis axis{image[i], filter[i], result[i], steps[0], steps[1], steps[2]};
    if (axis.is_even()) continue;
    steps[1] = std::max<int64_t>(0, std::min(axis.padding, axis.far_padding()));
    margins.push_back(
        {static_cast<int>(i), axis.padding - steps[1], axis.far_padding() - steps[1]});
  }
  return margins;
}

/// Adds the margins, or with a `sign` of −1 undoes them.
array with_margins(array image, const Margins& margins, int sign, StreamOrDevice s) {
  if (margins.empty()) return image;
  std::vector<std::pair<int64_t, int64_t>> widths(image.ndim());
  for (const auto& [axis, near, far] : margins) {
    widths[axis] = {std::max<int64_t>(sign * near, 0), std::max<int64_t>(sign * far, 0)};
  }
  image = pad(image, widths, array(0), "constant", s);
  for (const auto& [axis, near, far] : margins) {
    image = slice_axis(image, axis, std::max<int64_t>(-sign * near, 0),
                       image.shape(axis) + std::min<int64_t>(sign * far, 0), s);
  }
  return image;
}

/// For a float32 filter of this form, cuDNN can take an engine that loses digits as Winograd's
/// method does, and does not say so. Groups of few channels have engines of their own.
bool invites_winograd(const Shape& image, const Shape& filter, const Integers& parameters) {
  constexpr int64_t kMaxNarrowChannels = 8;
  const size_t rank = filter.size();
  const int64_t taps = filter[rank - 2];
  if (rank < 4 || (taps != 3 && taps != 5) || filter[rank - 3] != taps) return false;
  for (size_t i = 0; i < parameters.size(); i += 3) {
    if (parameters[i] != 1 || parameters[i + 2] != 1) return false;
  }
  if (rank > 4 && (filter[1] != 1 || image[1] != 1 || parameters[1] != 0)) return false;
  const int64_t groups = image.back() / filter.back();
  return groups == 1 || std::max(filter.back(), filter[0] / groups) > kMaxNarrowChannels;
}

/// Such a filter, as one matmul for each tap. With both operands padded to the same grid and its
/// positions in one line, a tap is a shift along that line, so no window is copied.
array filter_by_matmuls(array image, array result, const Shape& filter, const Integers& parameters,
                        StreamOrDevice s) {
  const int rank = image.ndim();
  const int64_t taps = filter[rank - 2];
  Margins of_image;
  Margins of_result;
  for (int axis = 1; axis + 1 < rank; ++axis) {
    const int64_t near = parameters[3 * (axis - 1) + 1];
    const int64_t overhang = filter[axis] - 1;
    of_image.push_back({axis, near, result.shape(axis) + overhang - image.shape(axis) - near});
    of_result.push_back({axis, 0, overhang});
  }
  const int64_t width = result.shape(-2) + taps - 1;
  const int64_t groups = image.shape(-1) / filter.back();
  const auto by_group = [&](const array& a) {
    return swapaxes(reshape(contiguous(a, false, s), {-1, groups, a.shape(-1) / groups}, s), 0, 1,
                    s);
  };
  image = by_group(with_margins(image, of_image, 1, s));
  result = by_group(with_margins(result, of_result, 1, s));

  const int64_t length = image.shape(1) - (taps - 1) * (width + 1);
  const array left = swapaxes(slice_axis(result, 1, 0, length, s), 1, 2, s);
  std::vector<array> products;
  for (int64_t tap = 0; tap < taps * taps; ++tap) {
    const int64_t shift = tap / taps * width + tap % taps;
    products.push_back(matmul(left, slice_axis(image, 1, shift, shift + length, s), s));
  }
  return reshape(stack(products, 2, s), filter, s);
}

}  // namespace

array convolution(Part made, const array& first, const array& second, Shape shape,
                  Integers parameters, StreamOrDevice s) {
  const Dtype dtype = first.dtype();
  if (first.size() == 0 || second.size() == 0 || element_count(shape) == 0) {
    return zeros(shape, dtype, s);
  }
  const auto shape_of = [&](Part part) -> const Shape& {
    if (part == made) return shape;
    return part == Convolution::input_part(made, 0) ? first.shape() : second.shape();
  };
  const Shape& filter = shape_of(Part::filter);
  const Shape& result = shape_of(Part::result);
  const Convolution::Options options{made, is_light(filter, result)};
  Margins margins;
  if (!options.is_light && to_stream(s).device.type == Device::gpu) {
    if (made == Part::filter && dtype == float32 &&
        invites_winograd(first.shape(), filter, parameters)) {
      return filter_by_matmuls(first, second, filter, parameters, s);
    }
    margins = take_margins(shape_of(Part::image), filter, result, parameters);
  }
  const auto routine_on = [&](const array& input) {
    const RoutineUse use{
        Routine::convolution, words_of(options), {{input}, {second}}, {{shape, dtype}}, parameters};
    return use.apply(s)[0];
  };
  if (made != Part::image) return routine_on(with_margins(first, margins, 1, s));
  for (const auto& [axis, near, far] : margins) shape[axis] += near + far;
  return with_margins(routine_on(first), margins, -1, s);
}

}  // namespace mlx_like::nodes

#include "mlx_like/ops/nodes/convolution_node.h"

#include <algorithm>

#include "mlx_like/ops/creation.h"
#include "mlx_like/ops/joining.h"
#include "mlx_like/ops/nodes/nodes.h"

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

#include "mlx_like/ops/convolution_node.h"

#include "mlx_like/ops/creation.h"

namespace mlx_like::nodes {
namespace {

using Part = Convolution::Part;

constexpr int64_t kMaxLightProducts = int64_t{1} << 26;

bool is_light(const Shape& filter, const Shape& result) {
  const int64_t taps = element_count(filter) / filter[0];
  return filter.back() == 1 && element_count(result) <= kMaxLightProducts / taps;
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
  const Convolution::Options options{made,
                                     is_light(shape_of(Part::filter), shape_of(Part::result))};
  const RoutineUse use{Routine::convolution,
                       words_of(options),
                       {{first}, {second}},
                       {{std::move(shape), dtype}},
                       std::move(parameters)};
  return use.apply(s)[0];
}

}  // namespace mlx_like::nodes

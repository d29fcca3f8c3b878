#include "mlx_like/transforms/gradients/slice_cotangents.h"

#include <algorithm>

#include "mlx_like/ops/creation.h"
#include "mlx_like/ops/elementwise.h"
#include "mlx_like/ops/joining.h"
#include "mlx_like/transforms/sweep/rule_parts.h"

namespace mlx_like {
namespace {

/// Whether a slice takes one stretch of this axis, in order, and all of the others.
bool cuts_only(const Node& slice, size_t axis) {
  const Shape& whole = slice.inputs[0]->shape;
  for (size_t other = 0; other < whole.size(); ++other) {
    if (other != axis && slice.shape[other] != whole[other]) return false;
    if (slice.shape[other] > 1 && slice.parameters[whole.size() + other] != 1) return false;
  }
  return true;
}

std::optional<array> concatenated(std::vector<SliceCotangent> parts) {
  const NodeRef first = parts[0].slice;
  const Shape& whole = first->inputs[0]->shape;
  const auto axis =
      static_cast<size_t>(std::ranges::mismatch(whole, first->shape).in1 - whole.begin());
  if (axis == whole.size()) return {};
  std::ranges::sort(parts, {},
                    [axis](const SliceCotangent& part) { return part.slice->parameters[axis]; });
  std::vector<array> values;
  int64_t covered = 0;
  for (const auto& [slice, value] : parts) {
    if (!cuts_only(*slice, axis) || slice->parameters[axis] != covered ||
        slice->stream != first->stream)
      return {};
    covered += slice->shape[axis];
    values.push_back(value);
  }
  if (covered != whole[axis]) return {};
  return concatenate(values, static_cast<int>(axis), first->stream);
}

}  // namespace

array add_slices(std::optional<array> sum, std::vector<SliceCotangent> parts) {
  using namespace rule_parts;
  if (const std::optional<array> all = concatenated(parts)) {
    return sum ? add(*sum, *all, parts[0].slice->stream) : *all;
  }
  for (auto& [slice, value] : parts) {
    // One that keeps every element can only flip axes, and so undoes itself.
    if (slice->shape == slice->inputs[0]->shape) {
      const array flipped = same_slice(*slice, value, slice->shape);
      sum = sum ? add(*sum, flipped, slice->stream) : flipped;
      continue;
    }
    if (sum) {
      value = add(same_slice(*slice, *sum, value.shape()), value, slice->stream);
    } else {
      sum = zeros_like(array(slice->inputs[0]), slice->stream);
    }
    sum = with_same_slice(*slice, *sum, value);
  }
  return sum.value();
}

}  // namespace mlx_like

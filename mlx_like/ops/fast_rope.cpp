// With the features viewed as pairs, a rotation is elementwise: x cos θ ∓ partner sin θ.
#include <cmath>

#include "mlx_like/ops/cast.h"
#include "mlx_like/ops/elementwise.h"
#include "mlx_like/ops/fast.h"
#include "mlx_like/ops/joining.h"
#include "mlx_like/ops/nodes/composition.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/slicing.h"
#include "mlx_like/ops/views.h"

namespace mlx_like::fast {
namespace {

using nodes::input;
using nodes::literal;

/// For so many tokens, a GPU works out each element's angle sooner than it makes a table of them.
/// The heads do not count, so that queries and keys need another plan at the same length.
constexpr int64_t kMaxTokensWithoutTable = 64;

/// Inputs: (pairs, partners, 0 and 1, positions), and then (freqs), or (pair numbers, the logarithm
/// of the ratio between successive pairs' angles). Attribute: whether a pair is on the last axis.
NodeRef rope_body(const Node& call) {
  const Stream s = call.stream;
  const bool traditional = call.attributes[0] != 0;
  const auto wide = [&](size_t position) {
    return astype(input(call, position), accumulator_of(call.dtype), s);
  };
  // Each use has its own nodes, since the planner stores a costly value that is used twice.
  const auto angles = [&] {
    const array per_pair = traditional ? expand_dims(wide(4), 1, s) : wide(4);
    if (call.inputs.size() == 5) return divide(wide(3), per_pair, s);
    return multiply(wide(3), exp(multiply(per_pair, wide(5), s), s), s);
  };
  const array sides = traditional ? wide(2) : expand_dims(wide(2), 1, s);
  const array signs =
      subtract(multiply(sides, literal(2, sides.dtype()), s), literal(1, sides.dtype()), s);
  const array kept = multiply(wide(0), cos(angles(), s), s);
  const array crossed = multiply(multiply(wide(1), signs, s), sin(angles(), s), s);
  return astype(add(kept, crossed, s), call.dtype, s).node();
}

constexpr Primitive kRope{"rope", Primitive::Kind::call, rope_body};

void check_arguments(const array& x, int64_t dims, std::optional<double> base,
                     const std::optional<array>& freqs) {
  if (x.ndim() < 3) {
    fail(kRope.name, "The input has shape ", x.shape(),
         ", but needs three axes or more: batch, length and features.");
  }
  if (!is_floating(x.dtype())) fail(kRope.name, "This op is not defined for ", x.dtype(), ".");
  if (dims <= 0 || dims % 2 != 0 || dims > x.shape().back()) {
    fail(kRope.name, "`dims` is ", dims,
         ", but must be even, positive, and within the last axis of ", x.shape(), ".");
  }
  if (base.has_value() == freqs.has_value()) {
    fail(kRope.name, "Give one of `base` and `freqs`, and None for the other.");
  }
  if (freqs && (freqs->shape() != Shape{dims / 2} || is_complex(freqs->dtype()))) {
    fail(kRope.name, "`freqs` is ", freqs->dtype(), " of shape ", freqs->shape(),
         ", but must be real and of shape ", Shape{dims / 2}, ".");
  }
}

/// scale (t + offset), in a shape that broadcasts to the pairs. `offset` is of the wide dtype.
array positions_of(const array& x, const array& offset, double scale, Stream s) {
  const int rank = x.ndim() + 1;
  const int64_t length = x.shape(-2);
  array positions = offset.ndim() == 0 ? offset : nodes::along_axis(offset, 0, rank, s);
  if (length != 1) {
    const array steps = astype(nodes::positions(length, length, s), offset.dtype(), s);
    positions = add(nodes::along_axis(steps, rank - 3, rank, s), positions, s);
  }
  return scale == 1 ? positions : multiply(positions, literal(scale, offset.dtype()), s);
}

array rotated(const array& x, int64_t dims, bool traditional, std::optional<double> base,
              const array& positions, const std::optional<array>& freqs, Stream s) {
  const int last = x.ndim() - 1;
  const int64_t half = dims / 2;
  const int pair_axis = traditional ? last + 1 : last;
  const array turning = nodes::slice_axis(x, last, 0, dims, s);
  Shape shape = x.shape();
  shape.back() = half;
  shape.insert(shape.begin() + pair_axis, 2);
  const array pairs = reshape(turning, shape, s);

  // The planner computes the angles in the shape that their inputs have.
  Shape space = shape;
  if (s.device.type == Device::cpu || x.shape(0) * x.shape(-2) > kMaxTokensWithoutTable) {
    space[pair_axis] = 1;
    for (int axis = 0; axis < last - 1; ++axis) {
      space[axis] = positions.ndim() == 0 ? 1 : positions.shape()[axis];
    }
  }
  Inputs inputs = nodes::inputs_of(pairs, flip(pairs, pair_axis, s), nodes::iota(2, int32, s),
                                   nodes::broadcast(kRope.name, positions, space, s));
  if (freqs) {
    inputs.push_back(freqs->node());
  } else {
    const array step = literal(-std::log(*base) / static_cast<double>(half), positions.dtype());
    inputs.push_back(nodes::positions(half, half, s).node());
    inputs.push_back(nodes::broadcast(kRope.name, step, space, s).node());
  }
  const array turned(
      make_node(kRope, std::move(shape), x.dtype(), s, std::move(inputs), {traditional ? 1 : 0}));
  const array result = reshape(turned, turning.shape(), s);
  if (dims == x.shape().back()) return result;
  return concatenate({result, nodes::slice_axis(x, last, dims, x.shape().back(), s)}, last, s);
}

array rope_from(const array& x, int64_t dims, bool traditional, std::optional<double> base,
                double scale, const array& offset, const std::optional<array>& freqs, Stream s) {
  check_arguments(x, dims, base, freqs);
  const array positions = positions_of(x, astype(offset, accumulator_of(x.dtype()), s), scale, s);
  return rotated(x, dims, traditional, base, positions, freqs, s);
}

}  // namespace

array rope(const array& x, int64_t dims, bool traditional, std::optional<double> base, double scale,
           int64_t offset, const std::optional<array>& freqs, StreamOrDevice s) {
  return nodes::composed<rope_from>(to_stream(s), x, dims, traditional, base, scale,
                                    literal(offset, accumulator_of(x.dtype())), freqs);
}

array rope(const array& x, int64_t dims, bool traditional, std::optional<double> base, double scale,
           const array& offset, const std::optional<array>& freqs, StreamOrDevice s) {
  check_arguments(x, dims, base, freqs);
  if (!is_integer(offset.dtype()) || offset.ndim() > 1 ||
      (offset.size() != 1 && offset.size() != x.shape(0))) {
    fail(kRope.name, "The offset is ", offset.dtype(), " of shape ", offset.shape(),
         ", but must be an integer, or integers of shape ", Shape{x.shape(0)}, ".");
  }
  return nodes::composed<rope_from>(to_stream(s), x, dims, traditional, base, scale, offset, freqs);
}

}  // namespace mlx_like::fast

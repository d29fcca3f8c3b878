#include "mlx_like/transforms/recording/shape_inference.h"

#include <span>
#include <stdexcept>

#include "mlx_like/graph/ties.h"
#include "mlx_like/ops/nodes/nodes.h"

namespace mlx_like {
namespace {

using Kind = Primitive::Kind;

constexpr std::string_view kOp = "compile";

Shape of_elementwise(const Inputs& inputs) {
  Shape shape;
  for (const NodeRef& input : inputs) shape = broadcast_shapes(kOp, shape, input->shape);
  return shape;
}

std::optional<Shape> of_concatenate(const Inputs& inputs, size_t axis) {
  Shape shape = inputs[0]->shape;
  for (const NodeRef& input : std::span(inputs).subspan(1)) {
    const int64_t total = nodes::checked_sum(kOp, shape[axis], input->shape[axis]);
    shape[axis] = input->shape[axis];
    if (shape != input->shape) return std::nullopt;
    shape[axis] = total;
  }
  return shape;
}

std::optional<Shape> of_matmul(const Shape& a, const Shape& b) {
  if (a.back() != b[b.size() - 2]) return std::nullopt;
  Shape shape = broadcast_shapes(kOp, {a.begin(), a.end() - 2}, {b.begin(), b.end() - 2});
  shape.push_back(a[a.size() - 2]);
  shape.push_back(b.back());
  return shape;
}

std::optional<Shape> unchecked_shape(const Primitive& primitive, Dtype dtype,
                                     const Integers& attributes, const Inputs& inputs) {
  if (inputs.empty()) return std::nullopt;
  const Shape& first = inputs[0]->shape;
  Shape shape;
  if (&primitive == &primitives::commit) return Shape{0};
  switch (primitive.kind) {
    case Kind::elementwise:
      return of_elementwise(inputs);
    case Kind::alias:
    case Kind::contiguous:
      return first;
    case Kind::transpose:
      for (const int64_t axis : attributes) shape.push_back(first[axis]);
      return shape;
    case Kind::squeeze:
      if (nodes::reduced_count(first, attributes[0]) != 1) return std::nullopt;
      return nodes::reduced_shape(first, attributes[0], /*keepdims=*/false);
    case Kind::expand_dims:
      return nodes::insert_axes(array(inputs[0]), attributes[0], {}).shape();
    case Kind::reduce:
      return nodes::reduced_shape(first, attributes[1], /*keepdims=*/true);
    case Kind::concatenate:
      return of_concatenate(inputs, attributes[0]);
    case Kind::matmul:
      return of_matmul(first, inputs[1]->shape);
    case Kind::gather:
      if (inputs.size() != 2) return std::nullopt;
      shape = inputs[1]->shape;
      shape.append(first.begin() + 1, first.end());
      return shape;
    case Kind::call:
      // A body gets the extents that it needs, such as the count of a mean, as further inputs.
      if (inputs.size() != 1) return std::nullopt;
      return primitive.body(*make_node(primitive, first, dtype, to_stream({}), inputs, attributes))
          ->shape;
    default:
      return std::nullopt;
  }
}

}  // namespace

std::optional<Shape> implied_shape(const Primitive& primitive, Dtype dtype,
                                   const Integers& attributes, const Inputs& inputs) {
  try {
    std::optional<Shape> shape = unchecked_shape(primitive, dtype, attributes, inputs);
    if (shape) check_shape(kOp, *shape);
    return shape;
  } catch (const std::invalid_argument&) {
    // The op itself says what is wrong, when the function is traced again.
    return std::nullopt;
  }
}

}  // namespace mlx_like

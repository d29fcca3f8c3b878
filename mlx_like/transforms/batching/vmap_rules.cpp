#include "mlx_like/transforms/batching/vmap_rules.h"

#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/views.h"

namespace mlx_like {
namespace {

using Kind = Primitive::Kind;

/// The inputs, with axes added to the mapped ones so that all broadcast as they do for one example.
Inputs aligned(const Node& node, const Batch& inputs) {
  Inputs nodes;
  for (size_t i = 0; i < inputs.arrays.size(); ++i) {
    const size_t missing = inputs.mapped[i] ? node.shape.size() - node.inputs[i]->shape.size() : 0;
    nodes.push_back(
        nodes::insert_axes(inputs.arrays[i], nodes::first_axes(missing) << 1, {}).node());
  }
  return nodes;
}

/// The node's attributes, with each axis that they name one further back.
Integers shifted_attributes(const Node& node) {
  Integers attributes = node.attributes;
  switch (node.primitive->kind) {
    case Kind::transpose:
      for (int64_t& axis : attributes) ++axis;
      attributes.insert(attributes.begin(), 0);
      break;
    case Kind::concatenate:
    case Kind::reshape:
    case Kind::slice:
      if (!attributes.empty()) ++attributes[0];
      break;
    case Kind::squeeze:
    case Kind::expand_dims:
    case Kind::reduce:
      attributes.back() <<= 1;
      break;
    default:
      break;
  }
  return attributes;
}

/// The starts and steps of a slice that also takes every example.
Integers shifted_slice(const Node& node) {
  Integers parameters = node.parameters;
  parameters.insert(parameters.begin() + node.shape.size(), 1);
  parameters.insert(parameters.begin(), 0);
  return parameters;
}

/// All the inputs of a gather or a scatter, with each example's number as its first index.
Inputs indexed_by_example(const Batch& inputs, size_t first_index) {
  Inputs nodes = nodes_of(inputs.all_full());
  const Shape points = nodes[first_index]->shape;
  const array examples = nodes::along_axis(nodes::positions(inputs.size, inputs.size, {}), 0,
                                           static_cast<int>(points.size()), {});
  nodes.insert(nodes.begin() + first_index, broadcast_to(examples, points).node());
  return nodes;
}

Inputs gather_inputs(const Batch& inputs) {
  if (inputs.mapped[0]) return indexed_by_example(inputs, 1);
  Inputs nodes{inputs.arrays[0].node()};
  for (size_t i = 1; i < inputs.arrays.size(); ++i) nodes.push_back(inputs.full(i).node());
  return nodes;
}

}  // namespace

array Batch::full(size_t i) const {
  return mapped[i] ? arrays[i] : broadcast_to(arrays[i], batched_shape(size, arrays[i].shape()));
}

Arrays Batch::all_full() const {
  Arrays all;
  for (size_t i = 0; i < arrays.size(); ++i) all.push_back(full(i));
  return all;
}

Shape batched_shape(int64_t size, const Shape& shape) {
  Shape batched = shape;
  batched.insert(batched.begin(), size);
  check_shape("vmap", batched);
  return batched;
}

array batched_output(const Node& node, const Batch& inputs) {
  const Shape shape = batched_shape(inputs.size, node.shape);
  const auto of = [&](Inputs nodes, Integers parameters = {}) {
    return array(make_node(*node.primitive, shape, node.dtype, node.stream, std::move(nodes),
                           shifted_attributes(node), std::move(parameters)));
  };
  switch (node.primitive->kind) {
    case Kind::elementwise:
    case Kind::broadcast:
    case Kind::matmul:
      return of(aligned(node, inputs));
    case Kind::contiguous:
    case Kind::reshape:
    case Kind::transpose:
    case Kind::squeeze:
    case Kind::expand_dims:
    case Kind::concatenate:
    case Kind::reduce:
      return of(nodes_of(inputs.all_full()));
    case Kind::slice:
    case Kind::slice_update:
      return of(nodes_of(inputs.all_full()), shifted_slice(node));
    case Kind::gather:
      return of(gather_inputs(inputs));
    case Kind::scatter:
      return of(indexed_by_example(inputs, 2));
    default:
      fail("vmap", "The primitive ", node.primitive->name, " cannot be mapped.");
  }
}

}  // namespace mlx_like

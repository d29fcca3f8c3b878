#include "mlx_like/transforms/recording/shape_inference.h"

#include <algorithm>
#include <span>
#include <stdexcept>

#include "mlx_like/graph/ties.h"
#include "mlx_like/graph/transform_scope.h"
#include "mlx_like/ops/fast.h"
#include "mlx_like/ops/nodes/attention.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/nodes/shapeless.h"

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

/// Where the axes that it regroups have changed, its numbers may have come from the old ones.
std::optional<Shape> of_reshape(const NodeForm& recorded, const Shape& input) {
  const auto how = nodes::Regrouping::of(recorded.attributes);
  if (!how) return std::nullopt;
  const Shape shape = how->shape_for(kOp, input);
  const int64_t* group = shape.begin() + how->first;
  const bool is_same_group =
      std::equal(group, group + how->extents.size(), recorded.shape.begin() + how->first);
  return is_same_group || how->extents == Shape{-1} ? std::optional(shape) : std::nullopt;
}

/// Its inputs are x, the length of a row, eps, and the vectors.
std::optional<Shape> of_norm(const Inputs& inputs) {
  const Shape& shape = inputs[0]->shape;
  const auto is_row = [&](const NodeRef& vector) { return vector->shape == Shape{shape.back()}; };
  const bool fits = nodes::literal_value(array(inputs[1])) == static_cast<double>(shape.back()) &&
                    std::all_of(inputs.begin() + 3, inputs.end(), is_row);
  return fits ? std::optional(shape) : std::nullopt;
}

std::optional<Shape> implied_shape(const Primitive& primitive, Dtype dtype,
                                   const NodeForm& recorded, const Inputs& inputs) {
  const Integers& attributes = recorded.attributes;
  const Shape& first = inputs[0]->shape;
  Shape shape;
  if (&primitive == &primitives::commit) return Shape{0};
  switch (primitive.kind) {
    case Kind::elementwise:
      return of_elementwise(inputs);
    case Kind::alias:
    case Kind::contiguous:
      return first;
    case Kind::reshape:
      return of_reshape(recorded, first);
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
      if (primitive.name == "rms_norm" || primitive.name == "layer_norm") return of_norm(inputs);
      // A body gets the extents that it needs, such as a variance's count, as further inputs.
      if (inputs.size() != 1) return std::nullopt;
      return primitive.body(*make_node(primitive, first, dtype, to_stream({}), inputs, attributes))
          ->shape;
    default:
      return std::nullopt;
  }
}

std::optional<NodeForm> refit_section(NodeForm form, const Shape& input) {
  if (form.attributes.empty()) return std::nullopt;
  const int64_t axis = form.attributes[0];
  const int64_t count = form.attributes[2];
  if (input[axis] % count != 0) return std::nullopt;
  form.shape = input;
  form.shape[axis] /= count;
  form.parameters[axis] = form.attributes[1] * form.shape[axis];
  return form;
}

/// The op checks the new extents, and chooses its method for them.
std::optional<NodeForm> refit_attention(Dtype dtype, const NodeForm& recorded,
                                        const Inputs& inputs) {
  const RoutineUse use =
      RoutineUse::of(*make_node(primitives::routine, recorded.shape, dtype, to_stream({}), inputs,
                                recorded.attributes, recorded.parameters));
  if (use.routine != Routine::attention || use.outputs.size() != 1) return std::nullopt;
  const Attention a = Attention::of(use);
  // The op then builds what a shapeless recording would have.
  const TransformScope trace;
  trace.claim_new_nodes();
  const nodes::ShapelessScope scope(/*is_shapeless=*/true);
  const array result =
      fast::windowed_attention(a.queries, a.keys, a.values, a.scale, a.is_causal ? "causal" : "",
                               a.mask, a.sinks, a.window == Attention::kNoWindow ? -1 : a.window);
  if (result.node()->primitive != &primitives::transpose) return std::nullopt;
  const Node& node = *result.node()->inputs[0];
  if (node.primitive != &primitives::routine ||
      !std::ranges::equal(node.inputs, inputs, {}, &NodeRef::get, &NodeRef::get)) {
    return std::nullopt;
  }
  return NodeForm{node.shape, node.attributes, node.parameters};
}

}  // namespace

std::optional<NodeForm> refit(const Primitive& primitive, Dtype dtype, NodeForm recorded,
                              const Inputs& inputs) {
  if (inputs.empty()) return std::nullopt;
  try {
    if (primitive.kind == Kind::slice) return refit_section(std::move(recorded), inputs[0]->shape);
    if (primitive.kind == Kind::routine) return refit_attention(dtype, recorded, inputs);
    std::optional<Shape> shape = implied_shape(primitive, dtype, recorded, inputs);
    if (!shape) return std::nullopt;
    check_shape(kOp, *shape);
    recorded.shape = std::move(*shape);
    return recorded;
  } catch (const std::invalid_argument&) {
    // The op itself says what is wrong, when the function is traced again.
    return std::nullopt;
  }
}

std::optional<RecordedGraph> for_shapes_of(const RecordedGraph& recording,
                                           std::span<const NodeRef> arguments) {
  const GraphFunction& function = recording.function();
  GraphFunction::Builder builder;
  for (size_t i = 0; i < function.argument_count(); ++i) builder.add_argument();
  for (const NodeRef& literal : function.literals()) builder.add_literal(literal);
  // Valueless nodes of the new shapes.
  std::vector<NodeRef> stand_ins;
  stand_ins.reserve(function.size());
  const NodeRef* const tables[] = {arguments.data(), function.literals().data(), stand_ins.data()};
  while (stand_ins.size() < function.size()) {
    GraphFunction::Operation operation = function.operation(stand_ins.size());
    Inputs inputs;
    for (const GraphFunction::Slot input : operation.inputs)
      inputs.push_back(tables[input.table][input.index]);
    const std::optional<NodeForm> form =
        refit(*operation.primitive, operation.dtype,
              {list_of<Shape>(operation.shape), list_of<Integers>(operation.attributes),
               list_of<Integers>(operation.parameters)},
              inputs);
    if (!form) return std::nullopt;
    operation.shape = form->shape;
    operation.attributes = form->attributes;
    operation.parameters = form->parameters;
    builder.add_operation(operation);
    stand_ins.push_back(make_node(primitives::input, form->shape, operation.dtype, {}, {}));
  }
  for (const GraphFunction::Slot output : function.outputs()) builder.add_output(output);
  return recording.with_function(std::move(builder).finish());
}

}  // namespace mlx_like

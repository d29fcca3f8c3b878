// The built-in primitives. A program adds its own with transforms/custom_primitive.h.
#pragma once

#include <cstdint>
#include <string_view>

namespace mlx_like {

class NodeRef;
struct Node;

/// What a node computes. Its address is its identity, so it must live as long as the process.
///
/// A node's *attributes* are part of a plan's structure. Its *parameters*, like every extent, may
/// change from run to run of one plan. Ops check and promote their arguments before they make a
/// node, so axes here are non-negative and shapes agree.
struct Primitive {
  /// How the planner treats it.
  enum class Kind : uint8_t {
    /// Data that exists already.
    input,
    /// One number, of rank 0, with its bits in the low bytes of parameter 0. It has no stream, and
    /// is passed to kernels by value.
    literal,
    /// 0, 1, 2 … along its one axis, in an integer dtype.
    iota,
    /// Attribute: the Op. The inputs broadcast to the node's shape.
    elementwise,
    /// Its first input.
    alias,
    /// Its input, stored row-major.
    contiguous,
    /// Its input, repeated to the node's shape.
    broadcast,
    /// Its input, in the node's shape.
    reshape,
    /// Attributes: for each of the node's axes, the input's axis.
    transpose,
    /// Attribute: the AxisMask of the input's axes of extent 1 to drop.
    squeeze,
    /// Attribute: the AxisMask of the node's axes that are new.
    expand_dims,
    /// Parameters: the first index on each axis, then the step on each. The shape gives the counts.
    slice,
    /// Inputs: (update, target). The target with a slice replaced, of the same dtype and rank as
    /// the update, whose shape gives the counts. Parameters as for `slice`.
    slice_update,
    /// Attribute: the axis.
    concatenate,
    /// Attributes: the Reduction, and the AxisMask of the axes, which stay with extent 1. The input
    /// is converted to the node's dtype first, or to float32 if that is a half type. Argmax and
    /// argmin take one axis and give uint32. Only sum, prod and bool reduce an empty axis.
    reduce,
    /// Inputs: (source, k integer arrays of one shape B) that index the source's first k axes, none
    /// of which is empty unless B is. The shape is B followed by the source's other axes.
    gather,
    /// Inputs: (updates, target, k integer arrays). Attribute: the Combine. The target, with the
    /// updates combined where `gather` would read; they have its dtype and gather's shape.
    scatter,
    /// (…, m, k) times (…, k, n), of the node's inexact dtype and of rank 2 or more each. The
    /// leading axes broadcast. With half inputs, the node may be float32.
    matmul,
    /// Runs the node's action, and is the bytes of all its outputs. Attributes: whether the inputs
    /// must be row-major, and whether it is a host call.
    action,
    /// A backend's routine (routine_node.h): its one output, or the bytes of several.
    routine,
    /// One output of its input, an action or a routine. Parameter: its offset there, in its own
    /// elements. Attribute: its number.
    output,
    /// Has no elements, and only ties its inputs together for the node's `rules`.
    junction,
    /// Whatever `body` builds.
    call,
  };

  /// Builds a call's result from its inputs, attributes and stream. It runs only when a plan is
  /// made, or under a transform, and that plan then serves other extents and scalars. So a body
  /// may depend on ranks, dtypes and attributes, but on no extent: it can use no `iota`,
  /// `broadcast`, `reshape`, `slice` or `slice_update`, and numbers that vary come in as inputs.
  using Body = NodeRef (*)(const Node& call);

  std::string_view name;
  Kind kind;
  Body body = nullptr;

  /// Whether a node's shape is a parameter, because its inputs' shapes do not imply it.
  constexpr bool has_free_shape() const {
    return kind == Kind::iota || kind == Kind::broadcast || kind == Kind::reshape ||
           kind == Kind::slice || kind == Kind::action || kind == Kind::routine ||
           kind == Kind::output;
  }
};

namespace primitives {
/// One for each kind but `call`. `stop_gradient` is a second alias.
extern const Primitive input, literal, iota, elementwise, alias, stop_gradient, contiguous,
    broadcast, reshape, transpose, squeeze, expand_dims, slice, slice_update, concatenate, reduce,
    gather, scatter, matmul, action, routine, output, junction;
}  // namespace primitives

}  // namespace mlx_like

#include "mlx_like/transforms/sweep/sweep.h"

#include "mlx_like/base/elementwise.h"
#include "mlx_like/graph/ties.h"
#include "mlx_like/ops/creation.h"
#include "mlx_like/transforms/sweep/custom_rules.h"

namespace mlx_like {

using Kind = Primitive::Kind;

Inputs nodes_of(const Arrays& arrays) {
  Inputs nodes;
  nodes.reserve(arrays.size());
  for (const array& a : arrays) nodes.push_back(a.node());
  return nodes;
}

Arrays or_zeros(const Tangents& tangents, const Arrays& arrays) {
  Arrays filled;
  for (size_t i = 0; i < arrays.size(); ++i) {
    const std::optional<array>& tangent = tangents[i];
    filled.push_back(tangent ? *tangent : zeros_like(arrays[i]));
  }
  return filled;
}

bool carries_derivative(const Node& node, size_t input) {
  if (node.dtype == bool_ || node.inputs[input]->dtype == bool_) return false;
  switch (node.primitive->kind) {
    case Kind::alias:
      if (node.primitive == &primitives::stop_gradient) return false;
      if (node.primitive == &primitives::with_slope_of) return input == 1;
      return input == 0 || node.primitive == &primitives::custom_output;
    case Kind::junction:
      return node.primitive != &primitives::barrier;
    case Kind::reduce: {
      const auto reduction = static_cast<Reduction>(node.attributes[0]);
      return reduction != Reduction::argmax && reduction != Reduction::argmin;
    }
    case Kind::gather:
      return input == 0;
    case Kind::scatter:
      return input <= 1;
    default:
      return true;
  }
}

bool is_numbered_output(const Node& node) {
  return node.primitive->kind == Kind::output || node.primitive == &primitives::custom_output;
}

void StreamOfNodes::follow(const Node& node) {
  // An alias computes nothing, and a tracer's stream is not of the user's choosing.
  if (node.primitive->kind == Kind::alias || node.stream == current_) return;
  current_ = node.stream;
  context_.emplace(current_);
}

}  // namespace mlx_like

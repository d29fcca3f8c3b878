#pragma once

#include <optional>

#include "mlx_like/graph/recorded_graph.h"

namespace mlx_like {

/// The parts of a node that may depend on extents.
struct NodeForm {
  Shape shape;
  Integers attributes;
  Integers parameters;
};

/// The form of a recorded node for these inputs, none of which is empty. There is none if they do
/// not fit together, or if the node may hold an extent of the inputs that it was built for.
std::optional<NodeForm> refit(const Primitive& primitive, Dtype dtype, NodeForm recorded,
                              const Inputs& inputs);

/// The recording for arguments of other extents, if those imply every shape and no op holds one.
std::optional<RecordedGraph> for_shapes_of(const RecordedGraph& recording,
                                           std::span<const NodeRef> arguments);

}  // namespace mlx_like

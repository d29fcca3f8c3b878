#include "mlx_like/ops/nodes/action.h"

#include <algorithm>

#include "mlx_like/base/error.h"
#include "mlx_like/base/integers.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/runtime/step.h"

namespace mlx_like {

std::vector<array> apply_action(std::string_view op, std::shared_ptr<const Action> action,
                                const std::vector<array>& inputs, bool row_major_inputs,
                                const std::vector<Shape>& output_shapes,
                                const std::vector<Dtype>& output_dtypes, StreamOrDevice s,
                                ActionKind kind) {
  if (output_shapes.size() != output_dtypes.size()) {
    fail(op, "There are ", output_shapes.size(), " output shapes, but ", output_dtypes.size(),
         " output dtypes.");
  }
  const Stream stream = to_stream(s);
  const auto bound = std::make_shared<BoundAction>();
  bound->action = std::move(action);
  Inputs nodes;
  for (const array& input : inputs) {
    bound->inputs.push_back({nullptr, input.dtype(), input.shape(), {}, {}});
    nodes.push_back(input.node());
  }
  int64_t bytes = 0;
  for (size_t i = 0; i < output_shapes.size(); ++i) {
    check_shape(op, output_shapes[i]);
    bound->outputs.push_back({nullptr, output_dtypes[i], output_shapes[i], {}, {}});
    bound->output_offsets.push_back(round_up(bytes, kBufferAlignment));
    bytes = nodes::checked_sum(
        op, bound->output_offsets.back(),
        element_count(output_shapes[i]) * static_cast<int64_t>(size_of(output_dtypes[i])));
  }

  const NodeRef all =
      make_node(primitives::action, {std::max<int64_t>(bytes, 1)}, uint8, stream, std::move(nodes),
                {row_major_inputs ? 1 : 0, static_cast<int64_t>(kind)});
  all->action = bound;
  std::vector<array> outputs;
  for (size_t i = 0; i < output_shapes.size(); ++i) {
    const int64_t offset =
        bound->output_offsets[i] / static_cast<int64_t>(size_of(output_dtypes[i]));
    outputs.emplace_back(make_node(primitives::output, output_shapes[i], output_dtypes[i], stream,
                                   {all}, {static_cast<int64_t>(i)}, {offset}));
  }
  return outputs;
}

}  // namespace mlx_like

#include "mlx_like/ops/nodes/routine.h"

#include "mlx_like/base/integers.h"
#include "mlx_like/ops/logic.h"
#include "mlx_like/ops/nodes/nodes.h"

namespace mlx_like {
namespace {

void check_operand(Routine routine, const Shape& shape) {
  check_shape(name_of(routine), shape);
  if (element_count(shape) == 0) {
    fail<std::logic_error>(name_of(routine), "An operand of shape ", shape, " is empty.");
  }
}

/// Calls `visit(output, offset)` for each of a node's several outputs.
template <class Visit>
void for_each_output(const Node& node, const Visit& visit) {
  const RoutineForm form = RoutineForm::of(node);
  const int64_t* next = node.parameters.begin() + form.parameter_count;
  for (size_t i = 0; i < form.output_count; ++i) {
    const OutputForm output = OutputForm::of(node, i);
    visit(RoutineUse::Output{Shape(next + 1, next + 1 + output.rank), output.dtype}, *next);
    next += 1 + output.rank;
  }
}

}  // namespace

RoutineUse RoutineUse::of(const Node& node) {
  const RoutineForm form = RoutineForm::of(node);
  RoutineUse use{form.routine,
                 form.options(node),
                 {},
                 {},
                 {node.parameters.begin(), node.parameters.begin() + form.parameter_count}};
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    use.inputs.push_back({nodes::input(node, i), form.layout_wanted(i)});
  }
  if (form.output_count == 1) {
    use.outputs.push_back({node.shape, node.dtype});
  } else {
    for_each_output(node,
                    [&](Output output, int64_t) { use.outputs.push_back(std::move(output)); });
  }
  return use;
}

std::vector<array> RoutineUse::apply(StreamOrDevice s) const {
  RoutineForm form{routine, static_cast<uint8_t>(options.size()),
                   static_cast<uint8_t>(parameters.size()), static_cast<uint8_t>(outputs.size()),
                   0};
  Inputs nodes;
  for (const Input& input : inputs) {
    check_operand(routine, input.value.shape());
    form.layouts |= static_cast<uint32_t>(input.layout_wanted) << 2 * nodes.size();
    // A bool in memory may be any byte. Attention only tests its mask, but others compute with it.
    const array& x = input.value;
    const bool needs_truth = x.dtype() == bool_ && routine != Routine::attention &&
                             routine != Routine::attention_gradients;
    nodes.push_back(needs_truth ? logical_or(x, x, s).node() : x.node());
  }
  for (const Output& output : outputs) check_operand(routine, output.shape);
  Integers attributes{std::bit_cast<int64_t>(form)};
  attributes.append(options.begin(), options.end());
  if (outputs.size() == 1) {
    return {array(make_node(primitives::routine, outputs[0].shape, outputs[0].dtype, to_stream(s),
                            std::move(nodes), std::move(attributes), parameters))};
  }

  Integers numbers = parameters;
  int64_t bytes = 0;
  for (const Output& output : outputs) {
    const auto size = static_cast<int64_t>(size_of(output.dtype));
    const int64_t start = round_up(bytes, kBufferAlignment);
    attributes.push_back(OutputForm{output.dtype, output.shape.size()}.word());
    numbers.push_back(start / size);
    numbers.append(output.shape.begin(), output.shape.end());
    bytes = nodes::checked_sum(name_of(routine), start, element_count(output.shape) * size);
  }
  return outputs_of_routine(make_node(primitives::routine, {bytes}, uint8, to_stream(s),
                                      std::move(nodes), std::move(attributes), std::move(numbers)));
}

std::vector<array> outputs_of_routine(const NodeRef& node) {
  if (RoutineForm::of(*node).output_count == 1) return {array(node)};
  std::vector<array> outputs;
  for_each_output(*node, [&](RoutineUse::Output output, int64_t offset) {
    outputs.emplace_back(make_node(primitives::output, std::move(output.shape), output.dtype,
                                   node->stream, {node}, {static_cast<int64_t>(outputs.size())},
                                   {offset}));
  });
  return outputs;
}

}  // namespace mlx_like

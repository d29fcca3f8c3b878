#include "mlx_like/transforms/sweep/custom_rules.h"

namespace mlx_like {

Arrays with_rules(std::shared_ptr<const CustomRules> rules, const Arrays& inputs,
                  const Arrays& values) {
  Inputs tied = nodes_of(inputs);
  for (const array& value : values) tied.push_back(value.node());
  const NodeRef junction = make_node(primitives::junction, {0}, uint8, to_stream({}),
                                     std::move(tied), {static_cast<int64_t>(inputs.size())});
  junction->rules = std::move(rules);
  return custom_outputs(junction);
}

Arrays custom_inputs(const Node& junction) {
  return {junction.inputs.begin(), junction.inputs.begin() + custom_input_count(junction)};
}

Arrays custom_outputs(const NodeRef& junction) {
  Arrays outputs;
  for (size_t i = custom_input_count(*junction); i < junction->inputs.size(); ++i) {
    const NodeRef& value = junction->inputs[i];
    outputs.emplace_back(make_node(primitives::custom_output, value->shape, value->dtype,
                                   junction->stream, {value, junction},
                                   {static_cast<int64_t>(outputs.size())}));
  }
  return outputs;
}

}  // namespace mlx_like

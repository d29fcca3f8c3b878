// How a function with rules of its own lies in the graph.
//
// A junction holds the rules. Its inputs are the function's inputs, whose count is its attribute,
// and then the values of the outputs. Each output is a `custom_output`: an alias of its value that
// also names the junction. A transform that has a rule goes from the outputs to the junction, and
// on to the function's inputs. Any other goes through the values, and so through the function.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "mlx_like/graph/recorded_graph.h"
#include "mlx_like/transforms/sweep/sweep.h"

namespace mlx_like {

/// Any of them may be empty. They may be destroyed on any thread, as a BoundAction may.
struct CustomRules {
  std::function<Tangents(const Arrays& inputs, const Arrays& outputs, const Tangents& cotangents,
                         const std::vector<bool>& wanted)>
      vjp;
  std::function<Tangents(const Arrays& inputs, const Arrays& outputs, const Tangents& tangents)>
      jvp;
  /// The inputs that are `mapped` have a new first axis, and it returns the outputs with that axis.
  std::function<Arrays(const Arrays& inputs, const std::vector<bool>& mapped, int64_t batch_size)>
      vmap;

  // What those are made from. It lies here, not in closures, so that a binding's collector of
  // cycles can follow it to the users' objects.
  std::shared_ptr<const CustomRules> of_example;
  std::optional<RecordedGraph> recording;
};

namespace primitives {
inline constexpr Primitive custom_output{"custom_output", Primitive::Kind::alias};
}  // namespace primitives

/// The values, as the outputs of a function of `inputs` that has these rules.
Arrays with_rules(std::shared_ptr<const CustomRules> rules, const Arrays& inputs,
                  const Arrays& values);

inline size_t custom_input_count(const Node& junction) { return junction.attributes[0]; }
Arrays custom_inputs(const Node& junction);
Arrays custom_outputs(const NodeRef& junction);

/// Whether a transform that uses this member of CustomRules takes the edge from a node to an input.
template <auto kRule>
bool follows_rules(const Node& node, size_t input) {
  if (node.primitive == &primitives::custom_output) {
    return input == ((*node.inputs[1]->rules).*kRule ? 1 : 0);
  }
  return !node.rules || input < custom_input_count(node);
}

}  // namespace mlx_like

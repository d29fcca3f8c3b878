#include "mlx_like/transforms/gradients/forward.h"

#include <algorithm>
#include <unordered_map>

#include "mlx_like/transforms/gradients/jvp_rules.h"
#include "mlx_like/transforms/sweep/custom_rules.h"
#include "mlx_like/transforms/sweep/subgraph.h"

namespace mlx_like {
namespace {

using Kind = Primitive::Kind;

bool follows(const Node& node, size_t input) {
  return carries_derivative(node, input) && follows_rules<&CustomRules::jvp>(node, input);
}

class Forward {
 public:
  Forward(const TransformScope& trace, std::span<const NodeRef> sources,
          std::span<const NodeRef> outputs)
      : trace_(trace),
        subgraph_(trace, outputs, sources, {}, follows),
        tangents_(subgraph_.nodes().size()) {}

  void seed(const NodeRef& source, const std::optional<array>& tangent) {
    tangents_[subgraph_.position(source)] = tangent;
  }

  void run() {
    StreamOfNodes stream;
    for (size_t position = subgraph_.source_count(); position < tangents_.size(); ++position) {
      const NodeRef node(subgraph_.nodes()[position]);
      stream.follow(*node);
      tangents_[position] = pass_on(node, position);
    }
  }

  std::optional<array> tangent_of(const NodeRef& node) const {
    return at(subgraph_.position(node));
  }

 private:
  std::optional<array> at(uint32_t position) const {
    return position == Subgraph::kAbsent ? std::nullopt : tangents_[position];
  }

  std::optional<array> pass_on(const NodeRef& node, size_t position) {
    if (is_numbered_output(*node)) {
      const auto all = of_outputs_.find(subgraph_.position(*node, node->inputs.size() - 1));
      if (all != of_outputs_.end()) return all->second[node->attributes[0]];
    }
    Tangents given(node->rules ? custom_input_count(*node) : node->inputs.size());
    for (size_t i = 0; i < given.size(); ++i) given[i] = at(subgraph_.position(*node, i));
    if (std::ranges::none_of(given, &std::optional<array>::has_value)) return std::nullopt;

    switch (node->primitive->kind) {
      case Kind::call: {
        // Recurses only as deep as calls nest.
        const NodeRef body = expand_call(*node, node->inputs);
        return sweep_forward(trace_, node->inputs, given, {&body, 1})[0];
      }
      case Kind::routine: {
        const RoutineUse use = RoutineUse::of(*node);
        Tangents results = rules_of(use.routine).jvp(use, outputs_of_routine(node), given);
        results.resize(use.outputs.size());
        if (results.size() == 1) return results[0];
        of_outputs_[position] = std::move(results);
        return std::nullopt;
      }
      case Kind::junction:
        of_outputs_[position] = node->rules->jvp(custom_inputs(*node), custom_outputs(node), given);
        return std::nullopt;
      default:
        return output_tangent(array(node), given);
    }
  }

  const TransformScope& trace_;
  Subgraph subgraph_;
  Tangents tangents_;
  /// For the nodes that stand for several outputs, by position.
  std::unordered_map<size_t, Tangents> of_outputs_;
};

}  // namespace

Tangents sweep_forward(const TransformScope& trace, std::span<const NodeRef> sources,
                       const Tangents& tangents, std::span<const NodeRef> outputs) {
  note_use_of_extents();
  Forward forward(trace, sources, outputs);
  for (size_t i = 0; i < sources.size(); ++i) forward.seed(sources[i], tangents[i]);
  forward.run();
  Tangents results;
  for (const NodeRef& output : outputs) results.push_back(forward.tangent_of(output));
  return results;
}

}  // namespace mlx_like

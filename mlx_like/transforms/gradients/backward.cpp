#include "mlx_like/transforms/gradients/backward.h"

#include <unordered_map>

#include "mlx_like/ops/elementwise.h"
#include "mlx_like/transforms/gradients/slice_cotangents.h"
#include "mlx_like/transforms/gradients/vjp_rules.h"
#include "mlx_like/transforms/sweep/custom_rules.h"
#include "mlx_like/transforms/sweep/rule_parts.h"
#include "mlx_like/transforms/sweep/subgraph.h"

namespace mlx_like {
namespace {

using Kind = Primitive::Kind;

bool follows(const Node& node, size_t input) {
  return carries_derivative(node, input) && follows_rules<&CustomRules::vjp>(node, input);
}

void add_to(std::optional<array>& sum, const array& term) { sum = sum ? add(*sum, term) : term; }

class Backward {
 public:
  Backward(const TransformScope& trace, std::span<const NodeRef> outputs,
           std::span<const NodeRef> sources, std::span<const NodeRef> constants)
      : trace_(trace),
        subgraph_(trace, outputs, sources, constants, follows),
        sums_(subgraph_.nodes().size()) {}

  void accumulate(uint32_t position, const std::optional<array>& cotangent) {
    if (position != Subgraph::kAbsent && cotangent) add_to(sums_[position], *cotangent);
  }

  void run() {
    StreamOfNodes stream;
    for (size_t position = sums_.size(); position-- > subgraph_.source_count();) {
      const std::optional<array> g = take(position);
      auto several = sums_of_outputs_.extract(position);
      if (!g && !several) continue;
      const NodeRef node(subgraph_.nodes()[position]);
      stream.follow(*node);
      if (g) {
        pass_back(array(node), *g);
      } else {
        hand_out(*node, through_outputs(node, std::move(several.mapped())));
      }
    }
  }

  uint32_t position(const NodeRef& node) const { return subgraph_.position(node); }

  std::optional<array> take(size_t position) {
    std::optional<array> sum = std::exchange(sums_[position], std::nullopt);
    auto slices = slices_.extract(position);
    return slices ? add_slices(std::move(sum), std::move(slices.mapped())) : sum;
  }

 private:
  void pass_back(const array& y, const array& g) {
    const Node& node = *y.node();
    if (is_numbered_output(node)) {
      const uint32_t all = subgraph_.position(node, node.inputs.size() - 1);
      if (all != Subgraph::kAbsent) return add_to_output(all, node.attributes[0], g);
    }
    const uint32_t first = subgraph_.position(node, 0);
    if (node.primitive->kind == Kind::slice) return slices_[first].push_back({y.node(), g});
    if (first != Subgraph::kAbsent && sums_[first]) {
      if (std::optional<array> sum = add_to_part(y, g, *sums_[first])) {
        sums_[first] = std::move(sum);
        return;
      }
    }
    switch (node.primitive->kind) {
      case Kind::call:
        return through_call(node, g);
      case Kind::routine:
        return hand_out(node, through_outputs(y.node(), {g}));
      default:
        return hand_out(node, input_cotangents(y, g, wanted_of(node)));
    }
  }

  void add_to_output(uint32_t position, size_t number, const array& g) {
    Tangents& sums = sums_of_outputs_[position];
    if (sums.size() <= number) sums.resize(number + 1);
    add_to(sums[number], g);
  }

  std::vector<bool> wanted_of(const Node& node) const {
    std::vector<bool> wanted(node.rules ? custom_input_count(node) : node.inputs.size());
    for (size_t i = 0; i < wanted.size(); ++i) {
      wanted[i] = subgraph_.position(node, i) != Subgraph::kAbsent;
    }
    return wanted;
  }

  void hand_out(const Node& node, const Tangents& parts) {
    for (size_t i = 0; i < parts.size(); ++i) {
      if (parts[i]) accumulate(subgraph_.position(node, i), parts[i]);
    }
  }

  Tangents through_outputs(const NodeRef& node, Tangents cotangents) const {
    if (node->action) rule_parts::fail_without_derivative("vjp", *node);
    const Arrays outputs = node->rules ? custom_outputs(node) : outputs_of_routine(node);
    cotangents.resize(outputs.size());
    const std::vector<bool> wanted = wanted_of(*node);
    if (node->rules) return node->rules->vjp(custom_inputs(*node), outputs, cotangents, wanted);
    const RoutineUse use = RoutineUse::of(*node);
    return rules_of(use.routine).vjp(use, outputs, cotangents, wanted);
  }

  /// Recurses only as deep as calls nest.
  void through_call(const Node& call, const array& g) {
    Inputs sources;
    for (size_t i = 0; i < call.inputs.size(); ++i) {
      if (subgraph_.position(call, i) != Subgraph::kAbsent) sources.push_back(call.inputs[i]);
    }
    const NodeRef body = expand_call(call, call.inputs);
    const Tangents parts = sweep_backward(trace_, {&body, 1}, {g}, sources, call.inputs);
    for (size_t i = 0; i < sources.size(); ++i) accumulate(position(sources[i]), parts[i]);
  }

  const TransformScope& trace_;
  Subgraph subgraph_;
  Tangents sums_;
  /// For the nodes that stand for several outputs, by position.
  std::unordered_map<size_t, Tangents> sums_of_outputs_;
  /// The cotangents of slices, by the position of what they are cut from.
  std::unordered_map<size_t, std::vector<SliceCotangent>> slices_;
};

}  // namespace

Tangents sweep_backward(const TransformScope& trace, std::span<const NodeRef> outputs,
                        const Tangents& cotangents, std::span<const NodeRef> sources,
                        std::span<const NodeRef> constants) {
  note_use_of_extents();
  Backward backward(trace, outputs, sources, constants);
  for (size_t i = 0; i < outputs.size(); ++i) {
    backward.accumulate(backward.position(outputs[i]), cotangents[i]);
  }
  backward.run();
  Tangents results;
  for (const NodeRef& source : sources) results.push_back(backward.take(backward.position(source)));
  return results;
}

}  // namespace mlx_like

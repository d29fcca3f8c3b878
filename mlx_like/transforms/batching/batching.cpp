#include "mlx_like/transforms/batching/batching.h"

#include <algorithm>

#include "mlx_like/graph/collectives.h"
#include "mlx_like/ops/creation.h"
#include "mlx_like/ops/indexing.h"
#include "mlx_like/ops/joining.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/transforms/batching/batched_rules.h"
#include "mlx_like/transforms/sweep/rule_parts.h"
#include "mlx_like/transforms/sweep/subgraph.h"

namespace mlx_like {
namespace {

using Kind = Primitive::Kind;
using rule_parts::with_inputs;

bool follows(const Node& node, size_t input) {
  // Without a rule for vmap, the junction is built again around the function's batched outputs.
  if (node.primitive == &primitives::custom_output) return input == 1;
  return !node.rules || !node.rules->vmap || input < custom_input_count(node);
}

/// One sweep that builds, for each node of one example's graph, the node of all the examples.
class Batching {
 public:
  Batching(const TransformScope& trace, std::span<const NodeRef> sources, const Batch& values,
           std::span<const NodeRef> outputs)
      : trace_(trace),
        size_(values.size),
        subgraph_(trace, outputs, sources, {}, follows),
        values_(subgraph_.nodes().size()) {
    for (size_t i = 0; i < sources.size(); ++i) {
      values_[subgraph_.position(sources[i])] = {{values.arrays[i].node()}, values.mapped[i]};
    }
    StreamOfNodes stream;
    for (size_t position = subgraph_.source_count(); position < values_.size(); ++position) {
      const Node& node = *subgraph_.nodes()[position];
      stream.follow(node);
      values_[position] = value_of(node);
    }
  }

  Batch batch_of(std::span<const NodeRef> nodes) const {
    Batch batch{size_, {}, {}};
    for (const NodeRef& node : nodes) {
      const uint32_t position = subgraph_.position(node);
      const bool is_absent = position == Subgraph::kAbsent;
      batch.arrays.emplace_back(is_absent ? node : values_[position].nodes[0]);
      batch.mapped.push_back(!is_absent && values_[position].is_mapped);
    }
    return batch;
  }

 private:
  struct Value {
    /// One. For a mapped action one for each example, and for a mapped routine or a custom function
    /// one for each output.
    SmallVector<NodeRef, 1> nodes;
    bool is_mapped = false;
  };

  static Value mapped(const Arrays& arrays) {
    Value value{{}, true};
    for (const array& a : arrays) value.nodes.push_back(a.node());
    return value;
  }

  Value value_of(const Node& node) const {
    if (is_numbered_output(node)) {
      const Value& all = values_[subgraph_.position(node.inputs.back())];
      if (all.is_mapped) return {{output_among(node, all)}, true};
    }
    if (node.rules) return mapped(through_rules(node));
    const Batch inputs = batch_of(node.inputs);
    const Kind kind = node.primitive->kind;
    if (kind == Kind::alias) {
      return {{with_inputs(node, nodes_of(inputs.arrays), inputs.arrays[0].shape()).node()},
              inputs.mapped[0]};
    }
    if (kind == Kind::junction || std::ranges::count(inputs.mapped, true) == 0) {
      return {{with_inputs(node, nodes_of(inputs.arrays)).node()}, false};
    }
    if (kind == Kind::action) return mapped(for_each_example(node, inputs));
    if (kind == Kind::routine) {
      const RoutineUse use = RoutineUse::of(node);
      return mapped(rules_of(use.routine).vmap(use, inputs.arrays, inputs.mapped));
    }
    if (kind != Kind::call) return {{batched_output(node, inputs).node()}, true};
    // Further inputs may be extents, which the body would hide among its literals.
    if (node.inputs.size() > 1) note_use_of_extents();
    // Recurses only as deep as calls nest.
    const NodeRef body = expand_call(node, node.inputs);
    const Batch result = Batching(trace_, node.inputs, inputs, {&body, 1}).batch_of({&body, 1});
    return {{result.arrays[0].node()}, result.mapped[0]};
  }

  static NodeRef output_among(const Node& output, const Value& all) {
    if (!output.inputs.back()->action) return all.nodes[output.attributes[0]];
    Arrays examples;
    for (const NodeRef& action : all.nodes) examples.push_back(with_inputs(output, {action}));
    return stack(examples).node();
  }

  static Arrays for_each_example(const Node& action, const Batch& inputs) {
    Arrays runs;
    for (int64_t example = 0; example < inputs.size; ++example) {
      Inputs own = nodes_of(inputs.arrays);
      for (size_t i = 0; i < own.size(); ++i) {
        if (inputs.mapped[i]) own[i] = take(inputs.arrays[i], example, 0).node();
      }
      runs.push_back(with_inputs(action, std::move(own)));
    }
    return runs;
  }

  Arrays through_rules(const Node& junction) const {
    const std::span<const NodeRef> tied(junction.inputs);
    const size_t count = custom_input_count(junction);
    const Batch inputs = batch_of(tied.first(count));
    if (!junction.rules->vmap) {
      return with_rules(batched_rules(junction.rules, inputs.mapped, size_), inputs.arrays,
                        batch_of(tied.subspan(count)).all_full());
    }
    const bool has_mapped_input = std::ranges::count(inputs.mapped, true) > 0;
    const Arrays outputs =
        has_mapped_input ? junction.rules->vmap(inputs.arrays, inputs.mapped, size_)
                         : junction.rules->vmap(inputs.all_full(), std::vector(count, true), size_);
    check_outputs(tied.subspan(count), outputs);
    return outputs;
  }

  void check_outputs(std::span<const NodeRef> of_example, const Arrays& outputs) const {
    if (outputs.size() != of_example.size()) {
      fail("custom_function", "The vmap rule gives ", outputs.size(),
           " outputs, but the function gives ", of_example.size(), ".");
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Node& one = *of_example[i];
      const Shape shape = batched_shape(size_, one.shape);
      if (outputs[i].shape() == shape && outputs[i].dtype() == one.dtype) continue;
      fail("custom_function", "With its mapped axis first, output ", i, " of the vmap rule is ",
           outputs[i].dtype(), " of shape ", outputs[i].shape(), ", but must be ", one.dtype,
           " of shape ", shape, ".");
    }
  }

  const TransformScope& trace_;
  int64_t size_;
  Subgraph subgraph_;
  std::vector<Value> values_;
};

/// No rule sees a batch without examples.
Batch empty_batch(const TransformScope& trace, const Inputs& sources, const Inputs& outputs) {
  const Subgraph subgraph(trace, outputs, sources, {}, follows);
  Batch batch{0, {}, {}};
  for (const NodeRef& output : outputs) {
    batch.mapped.push_back(subgraph.position(output) != Subgraph::kAbsent);
    batch.arrays.push_back(batch.mapped.back()
                               ? zeros(batched_shape(0, output->shape), output->dtype)
                               : array(output));
  }
  return batch;
}

/// Those that depend on a source are built again for the batch, and the others run as they are.
void add_unmapped(const TransformScope& trace, const Inputs& sources,
                  const std::vector<NodeRef>& collectives) {
  if (collectives.empty()) return;
  const Subgraph subgraph(trace, collectives, sources, {}, follows);
  for (const NodeRef& node : collectives) {
    if (subgraph.position(node) == Subgraph::kAbsent) add_collective(node);
  }
}

}  // namespace

Batch apply_to_batch(const Function& function, const Batch& inputs) {
  const TransformScope trace;
  Arrays arguments = inputs.arrays;
  Inputs sources;
  Batch values{inputs.size, {}, {}};
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!inputs.mapped[i]) continue;
    const array& all = inputs.arrays[i];
    sources.push_back(trace.placeholder({all.shape().begin() + 1, all.shape().end()}, all.dtype()));
    arguments[i] = array(sources.back());
    values.arrays.push_back(all);
    values.mapped.push_back(true);
  }
  CollectiveLog collectives;
  const Inputs outputs = nodes_of(function(arguments));
  add_unmapped(trace, sources, collectives.close());
  if (inputs.size == 0) return empty_batch(trace, sources, outputs);
  return Batching(trace, sources, values, outputs).batch_of(outputs);
}

}  // namespace mlx_like

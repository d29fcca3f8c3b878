#include "mlx_like/transforms/checkpoint.h"

#include "mlx_like/graph/recorded_graph.h"
#include "mlx_like/graph/ties.h"
#include "mlx_like/ops/parts/random_words.h"
#include "mlx_like/transforms/gradients/backward.h"
#include "mlx_like/transforms/sweep/custom_rules.h"

namespace mlx_like {
namespace {

NodeRef barrier_after(Inputs nodes) {
  return make_node(primitives::barrier, {0}, uint8, to_stream({}), std::move(nodes));
}

NodeRef barrier_after(const Tangents& tangents) {
  Inputs present;
  for (const std::optional<array>& tangent : tangents) {
    if (tangent) present.push_back(tangent->node());
  }
  return barrier_after(std::move(present));
}

/// The value, which a plan reaches only after the barrier.
NodeRef behind(const NodeRef& barrier, const NodeRef& value) {
  return make_node(primitives::alias, value->shape, value->dtype, barrier->stream,
                   {value, barrier});
}

/// Barriers on both sides keep a plan from starting it before the cotangents are there, and from
/// putting off some of its gradients, either of which would keep its intermediate values alive.
Tangents recompute(const RecordedGraph& recording, std::span<const Stream> streams,
                   const Arrays& inputs, const Tangents& cotangents,
                   const std::vector<bool>& wanted) {
  const TransformScope trace;
  const NodeRef start = barrier_after(cotangents);
  Inputs arguments;
  Inputs tracers;
  for (size_t i = 0; i < inputs.size(); ++i) {
    arguments.push_back(behind(start, inputs[i].node()));
    if (wanted[i]) tracers.push_back(arguments.back() = trace.tracer(arguments.back()));
  }
  const Tangents gradients =
      sweep_backward(trace, recording.replay(arguments, streams), cotangents, tracers);

  const NodeRef end = barrier_after(gradients);
  Tangents results(inputs.size());
  auto next = gradients.begin();
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!wanted[i]) continue;
    if (const std::optional<array>& gradient = *next++)
      results[i] = array(behind(end, gradient->node()));
  }
  return results;
}

Arrays call_checkpointed(const Function& function, Arrays inputs) {
  const TransformScope trace;
  trace.claim_new_nodes();
  const random::KeyLog log;
  Inputs sources;
  for (const array& input : inputs) sources.push_back(trace.tracer(input.node()));
  const Inputs outputs = nodes_of(function({sources.begin(), sources.end()}));
  sources.append(log.keys.begin(), log.keys.end());
  RecordedGraph::Surroundings surroundings;
  RecordedGraph recorded(trace, sources, outputs, RecordedGraph::Evaluated::recorded, surroundings);

  // Keys and captured arrays are inputs too, so that the transforms outside can replace them.
  for (const NodeRef& key : log.keys) inputs.emplace_back(key);
  for (const NodeRef& captured : surroundings.captured) inputs.emplace_back(captured);
  auto rules = std::make_shared<CustomRules>();
  rules->vjp = [&recording = rules->recording.emplace(std::move(recorded)),
                streams = std::move(surroundings.streams)](
                   const Arrays& arguments, const Arrays& /*outputs*/, const Tangents& cotangents,
                   const std::vector<bool>& wanted) {
    return recompute(recording, streams, arguments, cotangents, wanted);
  };

  const NodeRef end = barrier_after(outputs);
  Arrays values;
  for (const NodeRef& output : outputs) values.emplace_back(behind(end, output));
  return with_rules(std::move(rules), inputs, values);
}

}  // namespace

Function checkpoint(Function function) {
  return [function = std::move(function)](const Arrays& inputs) {
    return TransformScope::any_is_active() ? call_checkpointed(function, inputs) : function(inputs);
  };
}

}  // namespace mlx_like

#include "mlx_like/graph/recorded_graph.h"

#include <algorithm>
#include <unordered_map>

#include "mlx_like/graph/collectives.h"
#include "mlx_like/graph/function_call.h"
#include "mlx_like/runtime/action.h"

namespace mlx_like {

class RecordedGraph::Recorder {
 public:
  using Slot = GraphFunction::Slot;
  using enum GraphFunction::Table;

  Recorder(RecordedGraph& recording, const TransformScope* trace, std::span<const NodeRef> sources,
           Evaluated evaluated, Surroundings& surroundings)
      : recording_(recording), trace_(trace), evaluated_(evaluated), surroundings_(surroundings) {
    for (const NodeRef& source : sources)
      slots_[source.get()] = slot(kArguments, body.argument_count++);
  }

  Slot record(const NodeRef& output) {
    enter(output);
    while (!path_.empty()) {
      Visit& visit = path_.back();
      if (visit.next_input < visit.node->inputs.size()) {
        enter(visit.node->inputs[visit.next_input++]);
      } else {
        add_operation(*visit.node);
        path_.pop_back();
      }
    }
    return slots_[output.get()];
  }

  GraphFunction::Body body;

 private:
  struct Visit {
    const Node* node;
    size_t next_input;
  };

  static Slot slot(GraphFunction::Table table, size_t index) {
    return {table, static_cast<uint32_t>(index)};
  }

  bool is_captured(const Node& node) const {
    if (trace_ != nullptr && !trace_->may_reach(node)) return true;
    if (node.primitive->kind == Primitive::Kind::input) return true;
    if (evaluated_ == Evaluated::captured) return node.contents.load() != nullptr;
    // The process at the far end would not repeat its part.
    return node.action && node.action->action->role() == Action::Role::message;
  }

  void enter(const NodeRef& node) {
    if (slots_.contains(node.get())) return;
    if (node->is_literal()) {
      slots_[node.get()] = slot(kLiterals, body.literals.size());
      body.literals.push_back(node);
    } else if (is_captured(*node)) {
      slots_[node.get()] = slot(kArguments, body.argument_count++);
      surroundings_.captured.push_back(node);
    } else {
      path_.push_back({node.get(), 0});
    }
  }

  void add_operation(const Node& node) {
    auto& streams = surroundings_.streams;
    const auto stream =
        static_cast<uint32_t>(std::ranges::find(streams, node.stream) - streams.begin());
    if (stream == streams.size()) streams.push_back(node.stream);
    SmallVector<Slot> inputs;
    for (const NodeRef& input : node.inputs) inputs.push_back(slots_[input.get()]);
    const size_t number = body.operations.size();
    slots_[&node] = slot(kOperations, number);
    body.operations.push_back({node.primitive, node.dtype, stream, node.shape, std::move(inputs),
                               node.attributes, node.parameters});
    if (node.action || node.rules)
      recording_.attachments_.push_back({number, node.action, node.rules});
    recording_.has_actions_ |= node.action != nullptr;
  }

  RecordedGraph& recording_;
  const TransformScope* trace_;
  Evaluated evaluated_;
  Surroundings& surroundings_;
  std::unordered_map<const Node*, Slot> slots_;
  std::vector<Visit> path_;
};

RecordedGraph::RecordedGraph(const TransformScope& trace, std::span<const NodeRef> sources,
                             std::span<const NodeRef> outputs, Evaluated evaluated,
                             Surroundings& surroundings, std::span<const NodeRef> collectives) {
  Recorder recorder(*this, &trace, sources, evaluated, surroundings);
  for (const NodeRef& collective : collectives) recorder.record(collective);
  for (const NodeRef& output : outputs) recorder.body.outputs.push_back(recorder.record(output));
  function_ = std::make_shared<const GraphFunction>(std::move(recorder.body));
}

RecordedGraph::RecordedGraph(std::span<const NodeRef> sources, std::span<const NodeRef> outputs,
                             Surroundings& surroundings) {
  Recorder recorder(*this, nullptr, sources, Evaluated::captured, surroundings);
  for (const NodeRef& output : outputs) recorder.body.outputs.push_back(recorder.record(output));
  function_ = std::make_shared<const GraphFunction>(std::move(recorder.body));
}

Inputs RecordedGraph::replay(std::span<const NodeRef> arguments,
                             std::span<const Stream> streams) const {
  // Each result of a call is a node, and costs more than one operation.
  const size_t results = function_->results().size();
  const bool saves_nodes = size() > (results == 1 ? 1 : 2 * results);
  if (saves_nodes && !has_actions_ && function_->is_plain() && may_call(arguments, streams[0])) {
    return call_function(function_, arguments, streams[0]);
  }
  return build(arguments, streams);
}

Inputs RecordedGraph::build(std::span<const NodeRef> arguments,
                            std::span<const Stream> streams) const {
  SmallVector<NodeRef, 32> built;
  built.reserve(size());
  const NodeRef* const tables[] = {arguments.data(), body().literals.data(), built.data()};
  auto attachment = attachments_.begin();
  for (const GraphFunction::Operation& operation : body().operations) {
    Inputs inputs;
    for (const GraphFunction::Slot input : operation.inputs)
      inputs.push_back(tables[input.table][input.index]);
    NodeRef node =
        make_node(*operation.primitive, operation.shape, operation.dtype, streams[operation.stream],
                  std::move(inputs), operation.attributes, operation.parameters);
    if (attachment != attachments_.end() && attachment->operation == built.size()) {
      node->action = attachment->action;
      node->rules = (attachment++)->rules;
      if (node->action && is_collective(*node)) add_collective(node);
    }
    built.push_back(std::move(node));
  }
  Inputs outputs;
  for (const GraphFunction::Slot output : body().outputs)
    outputs.push_back(tables[output.table][output.index]);
  return outputs;
}

RecordedGraph RecordedGraph::with_body(GraphFunction::Body body) const {
  RecordedGraph recording = *this;
  recording.function_ = std::make_shared<const GraphFunction>(std::move(body));
  return recording;
}

}  // namespace mlx_like

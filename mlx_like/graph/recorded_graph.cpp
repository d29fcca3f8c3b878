#include "mlx_like/graph/recorded_graph.h"

#include <algorithm>

#include "mlx_like/base/address_map.h"
#include "mlx_like/base/prefetch.h"
#include "mlx_like/graph/collectives.h"
#include "mlx_like/graph/function_call.h"
#include "mlx_like/runtime/action.h"

namespace mlx_like {

class RecordedGraph::Recorder {
 public:
  using Slot = GraphFunction::Slot;

  Recorder(RecordedGraph& recording, const TransformScope* trace, std::span<const NodeRef> sources,
           Evaluated evaluated, Surroundings& surroundings)
      : recording_(recording), trace_(trace), evaluated_(evaluated), surroundings_(surroundings) {
    for (const NodeRef& source : sources) {
      const Slot slot = builder.add_argument();
      if (!slots_.add(source.get(), slot)) slots_.at(source.get()) = slot;
    }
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
    const Slot slot = values_.back();
    values_.pop_back();
    return slot;
  }

  GraphFunction::Builder builder;

 private:
  struct Visit {
    const Node* node;
    size_t next_input;
  };

  /// Most nodes have one reference, so no other way leads to them.
  static bool is_shared(const Node& node) {
    return node.references.load(std::memory_order_relaxed) > 1;
  }

  bool is_captured(const Node& node) const {
    if (trace_ != nullptr && !trace_->may_reach(node)) return true;
    if (node.primitive->kind == Primitive::Kind::input) return true;
    if (evaluated_ == Evaluated::captured) return node.contents.load() != nullptr;
    // The process at the far end would not repeat its part.
    return node.action && node.action->action->role() == Action::Role::message;
  }

  void enter(const NodeRef& node) {
    if (const Slot* known = is_shared(*node) ? slots_.find(node.get()) : nullptr) {
      values_.push_back(*known);
    } else if (node->is_literal()) {
      define(*node, builder.add_literal(node));
    } else if (is_captured(*node)) {
      define(*node, builder.add_argument());
      surroundings_.captured.push_back(node);
    } else {
      for (const NodeRef& input : node->inputs) prefetch(*input);
      path_.push_back({node.get(), 0});
    }
  }

  void define(const Node& node, Slot slot) {
    values_.push_back(slot);
    if (is_shared(node)) slots_.add(&node, slot);
  }

  void add_operation(const Node& node) {
    auto& streams = surroundings_.streams;
    const auto stream =
        static_cast<uint32_t>(std::ranges::find(streams, node.stream) - streams.begin());
    if (stream == streams.size()) streams.push_back(node.stream);
    const Slot slot = builder.add_operation({node.primitive, node.dtype, stream, node.shape,
                                             std::span(values_).last(node.inputs.size()),
                                             node.attributes, node.parameters});
    values_.resize(values_.size() - node.inputs.size());
    define(node, slot);
    if (node.action || node.rules)
      recording_.attachments_.push_back({slot.index, node.action, node.rules});
    recording_.has_actions_ |= node.action != nullptr;
  }

  RecordedGraph& recording_;
  const TransformScope* trace_;
  Evaluated evaluated_;
  Surroundings& surroundings_;
  AddressMap<Slot> slots_;
  std::vector<Visit> path_;
  /// The inputs so far of the nodes on the path.
  std::vector<Slot> values_;
};

RecordedGraph::RecordedGraph(const TransformScope& trace, std::span<const NodeRef> sources,
                             std::span<const NodeRef> outputs, Evaluated evaluated,
                             Surroundings& surroundings, std::span<const NodeRef> collectives) {
  Recorder recorder(*this, &trace, sources, evaluated, surroundings);
  for (const NodeRef& collective : collectives) recorder.record(collective);
  for (const NodeRef& output : outputs) recorder.builder.add_output(recorder.record(output));
  function_ = std::move(recorder.builder).finish();
}

RecordedGraph::RecordedGraph(std::span<const NodeRef> sources, std::span<const NodeRef> outputs,
                             Surroundings& surroundings) {
  Recorder recorder(*this, nullptr, sources, Evaluated::captured, surroundings);
  for (const NodeRef& output : outputs) recorder.builder.add_output(recorder.record(output));
  function_ = std::move(recorder.builder).finish();
}

Inputs RecordedGraph::replay(std::span<const NodeRef> arguments,
                             std::span<const Stream> streams) const {
  SmallVector<Node*, 8> nodes;
  nodes.reserve(arguments.size());
  for (const NodeRef& argument : arguments) nodes.push_back(argument.get());
  return replay(nodes, streams);
}

Inputs RecordedGraph::replay(std::span<Node* const> arguments,
                             std::span<const Stream> streams) const {
  // Each result of a call is a node, and costs more than one operation.
  const FunctionStructure& structure = function_->structure();
  const size_t results = structure.results().size();
  const bool pays = size() == 1 ? attachments_.empty() : results == 1 || size() > 2 * results;
  if (pays && !has_actions_ && structure.is_plain() && may_call(arguments, streams[0])) {
    return call_function(function_, arguments, streams[0]);
  }
  return build(arguments, streams);
}

Inputs RecordedGraph::build(std::span<Node* const> arguments,
                            std::span<const Stream> streams) const {
  SmallVector<NodeRef, 32> built;
  built.reserve(size());
  auto attachment = attachments_.begin();
  while (built.size() < size()) {
    const GraphFunction::Operation operation = function_->operation(built.size());
    Inputs inputs;
    for (const GraphFunction::Slot input : operation.inputs)
      inputs.push_back(node_in(*function_, input, arguments, built));
    NodeRef node =
        make_node(*operation.primitive, list_of<Shape>(operation.shape), operation.dtype,
                  streams[operation.stream], std::move(inputs),
                  list_of<Integers>(operation.attributes), list_of<Integers>(operation.parameters));
    if (attachment != attachments_.end() && attachment->operation == built.size()) {
      node->action = attachment->action;
      node->rules = (attachment++)->rules;
      if (node->action && is_collective(*node)) add_collective(node);
    }
    built.push_back(std::move(node));
  }
  Inputs outputs;
  for (const GraphFunction::Slot output : function_->outputs())
    outputs.push_back(node_in(*function_, output, arguments, built));
  return outputs;
}

RecordedGraph RecordedGraph::with_function(std::shared_ptr<const GraphFunction> function) const {
  RecordedGraph recording = *this;
  recording.function_ = std::move(function);
  return recording;
}

}  // namespace mlx_like

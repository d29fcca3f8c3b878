#include "mlx_like/transforms/recording/recorded_graph.h"

#include <algorithm>
#include <unordered_map>

#include "mlx_like/graph/collectives.h"
#include "mlx_like/runtime/action.h"
#include "mlx_like/transforms/recording/shape_inference.h"

namespace mlx_like {

class RecordedGraph::Recorder {
 public:
  Recorder(RecordedGraph& recording, const TransformScope& trace, std::span<const NodeRef> sources,
           Evaluated evaluated, Surroundings& surroundings)
      : recording_(recording), trace_(trace), evaluated_(evaluated), surroundings_(surroundings) {
    for (const NodeRef& source : sources) slots_[source.get()] = slot(kArguments, arguments_++);
  }

  Slot record(const NodeRef& output) {
    enter(output);
    while (!path_.empty()) {
      Visit& visit = path_.back();
      if (visit.next_input < visit.node->inputs.size()) {
        enter(visit.node->inputs[visit.next_input++]);
      } else {
        add_entry(*visit.node);
        path_.pop_back();
      }
    }
    return slots_[output.get()];
  }

 private:
  struct Visit {
    const Node* node;
    size_t next_input;
  };

  static Slot slot(Table table, size_t index) { return {table, static_cast<uint32_t>(index)}; }

  bool is_captured(const Node& node) const {
    if (!trace_.may_reach(node) || node.primitive->kind == Primitive::Kind::input) return true;
    if (evaluated_ == Evaluated::captured) return node.contents.load() != nullptr;
    // The process at the far end would not repeat its part.
    return node.action && node.action->action->role() == Action::Role::message;
  }

  void enter(const NodeRef& node) {
    if (slots_.contains(node.get())) return;
    if (node->is_literal()) {
      slots_[node.get()] = slot(kLiterals, recording_.literals_.size());
      recording_.literals_.push_back(node);
    } else if (is_captured(*node)) {
      slots_[node.get()] = slot(kArguments, arguments_++);
      surroundings_.captured.push_back(node);
    } else {
      path_.push_back({node.get(), 0});
    }
  }

  void add_entry(const Node& node) {
    auto& streams = surroundings_.streams;
    const auto stream =
        static_cast<uint32_t>(std::ranges::find(streams, node.stream) - streams.begin());
    if (stream == streams.size()) streams.push_back(node.stream);
    SmallVector<Slot> inputs;
    for (const NodeRef& input : node.inputs) inputs.push_back(slots_[input.get()]);
    slots_[&node] = slot(kEntries, recording_.entries_.size());
    recording_.entries_.push_back({node.primitive, node.dtype, stream, node.shape,
                                   std::move(inputs), node.attributes, node.parameters, node.action,
                                   node.rules});
  }

  RecordedGraph& recording_;
  const TransformScope& trace_;
  Evaluated evaluated_;
  Surroundings& surroundings_;
  size_t arguments_ = 0;
  std::unordered_map<const Node*, Slot> slots_;
  std::vector<Visit> path_;
};

RecordedGraph::RecordedGraph(const TransformScope& trace, std::span<const NodeRef> sources,
                             std::span<const NodeRef> outputs, Evaluated evaluated,
                             Surroundings& surroundings, std::span<const NodeRef> collectives) {
  Recorder recorder(*this, trace, sources, evaluated, surroundings);
  for (const NodeRef& collective : collectives) recorder.record(collective);
  for (const NodeRef& output : outputs) outputs_.push_back(recorder.record(output));
}

Inputs RecordedGraph::replay(std::span<const NodeRef> arguments,
                             std::span<const Stream> streams) const {
  SmallVector<NodeRef, 32> built;
  built.reserve(entries_.size());
  const NodeRef* const tables[] = {arguments.data(), literals_.data(), built.data()};
  for (const Entry& entry : entries_) {
    Inputs inputs;
    for (const Slot input : entry.inputs) inputs.push_back(tables[input.table][input.index]);
    NodeRef node = make_node(*entry.primitive, entry.shape, entry.dtype, streams[entry.stream],
                             std::move(inputs), entry.attributes, entry.parameters);
    if (entry.action) node->action = entry.action;
    if (entry.action && is_collective(*node)) add_collective(node);
    if (entry.rules) node->rules = entry.rules;
    built.push_back(std::move(node));
  }
  Inputs outputs;
  for (const Slot output : outputs_) outputs.push_back(tables[output.table][output.index]);
  return outputs;
}

std::optional<RecordedGraph> RecordedGraph::for_shapes_of(
    std::span<const NodeRef> arguments) const {
  RecordedGraph recording = *this;
  // Valueless nodes of the new shapes.
  std::vector<NodeRef> stand_ins;
  stand_ins.reserve(entries_.size());
  const NodeRef* const tables[] = {arguments.data(), literals_.data(), stand_ins.data()};
  for (Entry& entry : recording.entries_) {
    Inputs inputs;
    for (const Slot input : entry.inputs) inputs.push_back(tables[input.table][input.index]);
    std::optional<NodeForm> form = refit(*entry.primitive, entry.dtype,
                                         {entry.shape, entry.attributes, entry.parameters}, inputs);
    if (!form) return std::nullopt;
    entry.shape = std::move(form->shape);
    entry.attributes = std::move(form->attributes);
    entry.parameters = std::move(form->parameters);
    stand_ins.push_back(make_node(primitives::input, entry.shape, entry.dtype, {}, {}));
  }
  return recording;
}

}  // namespace mlx_like

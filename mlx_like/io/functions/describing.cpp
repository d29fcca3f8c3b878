#include "mlx_like/io/functions/describing.h"

#include <algorithm>
#include <unordered_map>

#include "mlx_like/base/error.h"
#include "mlx_like/graph/transform_scope.h"
#include "mlx_like/io/functions/node_names.h"
#include "mlx_like/ops/nodes/shapeless.h"
#include "mlx_like/ops/parts/random_words.h"
#include "mlx_like/runtime/action.h"
#include "mlx_like/transforms/recording/shape_inference.h"

namespace mlx_like::functions {
namespace {

using Kind = Primitive::Kind;

constexpr std::string_view kOp = "export_function";

[[noreturn]] void refuse_shapeless(std::string_view culprit) {
  fail(kOp, "The function cannot be shapeless, since ", culprit,
       " holds an extent of its arguments. Record each shape that you need with exporter.");
}

/// Lists the nodes that lead to the outputs, each after its inputs.
class Describer {
 public:
  Describer(const TransformScope& trace, const std::vector<array>& sources, const Inputs& keys,
            bool is_shapeless, std::vector<array> known)
      : constants(std::move(known)), trace_(trace), is_shapeless_(is_shapeless) {
    for (const array& source : sources) numbers_[source.node().get()] = value_count_++;
    for (const NodeRef& key : keys) {
      numbers_[key.get()] = add({"random_key", {}, {}, {{key->dtype, {}}}});
    }
    for (size_t i = 0; i < constants.size(); ++i) places_[constants[i].node().get()] = i;
  }

  size_t number_of(const NodeRef& output) {
    std::vector<Visit> path;
    enter(output, path);
    while (!path.empty()) {
      Visit& visit = path.back();
      if (visit.next < visit.described.inputs.size()) {
        enter(NodeRef(visit.described.inputs[visit.next++]), path);
      } else {
        const size_t number = finish(*visit.node, std::move(visit.described));
        numbers_[visit.node] = number;
        path.pop_back();
      }
    }
    return numbers_.at(output.get());
  }

  std::vector<Operation> operations;
  std::vector<array> constants;

 private:
  struct Visit {
    const Node* node;
    NamedNode described;
    size_t next = 0;
  };

  size_t add(Operation operation) {
    const size_t first = value_count_;
    value_count_ += operation.outputs.size();
    operations.push_back(std::move(operation));
    return first;
  }

  void enter(const NodeRef& node, std::vector<Visit>& path) {
    if (numbers_.contains(node.get())) return;
    const bool is_captured = !trace_.may_reach(*node) || node->primitive->kind == Kind::input ||
                             node->contents.load() != nullptr;
    if (node->is_literal() || !is_captured) return path.push_back({node.get(), checked(*node)});
    const auto [place, is_new] = places_.try_emplace(node.get(), constants.size());
    if (is_new) constants.emplace_back(node);
    const Options options{{"index", static_cast<int64_t>(place->second)}};
    numbers_[node.get()] = add({"constant", {}, options, {{node->dtype, node->shape}}});
  }

  NamedNode checked(const Node& node) const {
    if (node.action) {
      fail(kOp, "The function runs '", node.action->action->name(),
           "', but a file cannot hold a host call, a custom kernel, a load or a collective.");
    }
    NamedNode described = name_node(node);
    const bool is_free = node.is_literal() || node.primitive->kind == Kind::alias ||
                         (node.primitive->kind == Kind::call && !described.name.empty());
    if (is_shapeless_ && depth_ == 0 && !is_free &&
        !refit(*node.primitive, node.dtype, {node.shape, node.attributes, node.parameters},
               node.inputs)) {
      refuse_shapeless(
          concat("its ", described.name.empty() ? node.primitive->name : described.name));
    }
    return described;
  }

  size_t finish(const Node& node, NamedNode described) {
    std::vector<size_t> inputs;
    for (const NodeRef& input : described.inputs) inputs.push_back(numbers_.at(input.get()));
    if (!described.name.empty()) {
      return add({std::move(described.name), std::move(inputs), std::move(described.options),
                  std::move(described.outputs)});
    }
    if (node.primitive->kind == Kind::call) return number_of_body(node, inputs);
    if (is_result_of_commit(node)) {
      const Inputs& all = node.inputs[1]->inputs;
      return inputs[0] +
             (std::ranges::find(all, node.inputs[0].get(), &NodeRef::get) - all.begin());
    }
    return inputs[0] + (node.primitive->kind == Kind::output ? node.attributes[0] : 0);
  }

  /// Recurses only as deep as calls nest. The body must not see which of its inputs are literals,
  /// since a random key is one.
  size_t number_of_body(const Node& call, const std::vector<size_t>& inputs) {
    Inputs stand_ins;
    for (size_t i = 0; i < inputs.size(); ++i) {
      stand_ins.push_back(trace_.placeholder(call.inputs[i]->shape, call.inputs[i]->dtype));
      numbers_[stand_ins.back().get()] = inputs[i];
      kept_.push_back(stand_ins.back());
    }
    const NodeRef body = kept_.emplace_back(expand_call(call, std::move(stand_ins)));
    ++depth_;
    const size_t number = number_of(body);
    --depth_;
    return number;
  }

  const TransformScope& trace_;
  bool is_shapeless_;
  int depth_ = 0;
  size_t value_count_ = 0;
  /// Of a node's first value.
  std::unordered_map<const Node*, size_t> numbers_;
  /// Among the constants.
  std::unordered_map<const Node*, size_t> places_;
  /// So that no other node gets the address of one that has a number.
  std::vector<NodeRef> kept_;
};

}  // namespace

Graph describe(const Function& function, const Signature& signature, bool is_shapeless,
               std::vector<array>& constants) {
  const random::KeyLog log;
  const TransformScope trace;
  trace.claim_new_nodes();
  std::vector<array> sources;
  for (const ValueType& input : signature.inputs) {
    if (is_shapeless && element_count(input.shape) == 0) {
      fail(kOp, "A shapeless function needs examples that are not empty, but has ", signature, ".");
    }
    sources.emplace_back(trace.placeholder(input.shape, input.dtype));
  }
  const nodes::ShapelessScope scope(is_shapeless);
  const uint64_t earlier_uses = uses_of_extents();
  const std::vector<array> outputs = function(sources);
  const bool has_used_extents = uses_of_extents() != earlier_uses;

  // A function that sets the random state draws the same numbers each time.
  Describer describer(trace, sources, log.has_only_draws ? log.keys : Inputs{}, is_shapeless,
                      constants);
  Graph graph{signature, {}, {}};
  for (const array& output : outputs) graph.outputs.push_back(describer.number_of(output.node()));
  if (is_shapeless && has_used_extents) refuse_shapeless("a reshape, a slice or a gradient in it");
  graph.operations = std::move(describer.operations);
  constants = std::move(describer.constants);
  return graph;
}

}  // namespace mlx_like::functions

#include "mlx_like/graph/function_call.h"

#include <algorithm>
#include <new>

#include "mlx_like/graph/found_nodes.h"
#include "mlx_like/graph/live_nodes.h"
#include "mlx_like/graph/transform_scope.h"
#include "mlx_like/runtime/debug.h"
#include "mlx_like/runtime/host/locks.h"

namespace mlx_like {
namespace {

using Operation = GraphFunction::Operation;

NodeRef bare_node(const Primitive& primitive, const Operation& like, const Stream& stream) {
  NodeRef node = make_bare_node(primitive, like.dtype, stream);
  node->shape.append(like.shape.begin(), like.shape.end());
  return node;
}

/// The node of an operation, after the nodes of those before it.
NodeRef node_of(const GraphFunction& function, std::span<Node* const> arguments,
                std::span<const NodeRef> earlier, const Stream& stream) {
  const Operation operation = function.operation(earlier.size());
  NodeRef node = bare_node(*operation.primitive, operation, stream);
  node->attributes.append(operation.attributes.begin(), operation.attributes.end());
  node->parameters.reserve(operation.parameters.size());
  node->parameters.append(operation.parameters.begin(), operation.parameters.end());
  for (const GraphFunction::Slot input : operation.inputs)
    node->inputs.push_back(node_in(function, input, arguments, earlier));
  return node;
}

NodeRef new_call(std::shared_ptr<const GraphFunction> function, std::span<const int64_t> shape,
                 Dtype dtype, const Stream& stream) {
  auto* call = new (take_block(sizeof(FunctionCall))) FunctionCall;
  NodeRef node = NodeRef::to_new(call);
  call->dtype = dtype;
  call->primitive = &primitives::function;
  call->stream = stream;
  call->function = std::move(function);
  call->shape.append(shape.begin(), shape.end());
  return node;
}

Inputs results_of_call(const std::shared_ptr<const GraphFunction>& function,
                       std::span<Node* const> arguments, const Stream& stream) {
  Inputs results;
  if (function->size() == 1) {
    results.push_back(node_of(*function, arguments, {}, stream));
    return results;
  }
  const FunctionStructure& structure = function->structure();
  const std::span<const uint32_t> wanted = structure.results();
  const Operation first = function->operation(wanted[0]);
  NodeRef whole = wanted.size() == 1 ? new_call(function, first.shape, first.dtype, stream)
                                     : new_call(function, Shape{0}, uint8, stream);
  FunctionCall& call = *as_function_call(*whole);
  call.inputs.reserve(structure.used_arguments().size());
  for (const uint32_t argument : structure.used_arguments())
    call.inputs.push_back(NodeRef(arguments[argument]));

  if (wanted.size() == 1) {
    results.push_back(std::move(whole));
    return results;
  }
  results.reserve(wanted.size());
  call.results.resize(wanted.size());
  for (size_t place = 0; place < wanted.size(); ++place) {
    results.push_back(
        bare_node(primitives::function_result, function->operation(wanted[place]), stream));
    Node& result = *results.back();
    result.attributes.push_back(static_cast<int64_t>(place));
    result.inputs.push_back(whole);
    call.results[place] = &result;
  }
  return results;
}

}  // namespace

bool may_call(std::span<Node* const> arguments, const Stream& stream) {
  if (claiming_trace() != 0 || is_expanding_call() || debug::mode() != debug::Mode::off ||
      stream.state()->is_foreign) {
    return false;
  }
  const uint64_t oldest = TransformScope::oldest_active();
  return std::ranges::none_of(arguments, [&](const Node* x) { return x->trace >= oldest; });
}

Inputs call_function(const std::shared_ptr<const GraphFunction>& function,
                     std::span<Node* const> arguments, const Stream& stream) {
  const FunctionStructure& structure = function->structure();
  Inputs results =
      structure.results().empty() ? Inputs() : results_of_call(function, arguments, stream);
  if (results.size() == function->outputs().size()) return results;
  Inputs outputs;
  outputs.reserve(function->outputs().size());
  for (const GraphFunction::Slot output : function->outputs()) {
    outputs.push_back(output.table == GraphFunction::kOperations
                          ? results[structure.result_of(outputs.size())]
                          : node_in(*function, output, arguments, {}));
  }
  return outputs;
}

NodeRef copy_of_call(const FunctionCall& call) {
  NodeRef copy = new_call(call.function, call.shape, call.dtype, call.stream);
  as_function_call(*copy)->results.resize(call.results.size());
  return copy;
}

std::vector<NodeRef> operations_of(const FunctionCall& call) {
  const GraphFunction& function = *call.function;
  std::vector<Node*> arguments(function.argument_count());
  for (size_t i = 0; i < call.inputs.size(); ++i)
    arguments[function.structure().used_arguments()[i]] = call.inputs[i].get();
  std::vector<NodeRef> built;
  built.reserve(function.size());
  while (built.size() < function.size())
    built.push_back(node_of(function, arguments, built, call.stream));
  return built;
}

Node* CallViewer::see(const NodeRef& node) {
  if (node->contents.load() != nullptr) return node.get();
  const bool is_result = node->primitive == &primitives::function_result;
  const NodeRef& whole = is_result ? node->inputs[0] : node;
  const FunctionCall* call = as_function_call(*whole);
  if (call == nullptr) return whole.get();
  std::vector<NodeRef>& operations = operations_[call];
  if (operations.empty()) operations = operations_of(*call);
  return operations[call->function->structure().results()[is_result ? node->attributes[0] : 0]]
      .get();
}

void open_call(FunctionCall& call, std::vector<NodeRef>& leftovers) {
  std::vector<NodeRef> operations = operations_of(call);
  ++found_nodes_kept;
  leftovers.reserve(leftovers.size() + 1 + call.results.size() + operations.size());
  leftovers.emplace_back(&call);
  const auto lock = locked(Lock::live_nodes);
  for (size_t place = 0; place < call.results.size(); ++place) {
    NodeRef result = call.results[place] != nullptr ? revive(*call.results[place]) : NodeRef();
    if (!result) continue;
    result->inputs[0] = operations[call.function->structure().results()[place]];
    leftovers.push_back(std::move(result));
  }
  std::ranges::move(operations, std::back_inserter(leftovers));
}

void forget_result(const Node& result) {
  FunctionCall* call = result.inputs.empty() ? nullptr : as_function_call(*result.inputs[0]);
  if (call == nullptr) return;
  const auto lock = locked(Lock::live_nodes);
  call->results[result.attributes[0]] = nullptr;
}

}  // namespace mlx_like

#include "mlx_like/graph/function_call.h"

#include <algorithm>
#include <new>

#include "mlx_like/graph/live_nodes.h"
#include "mlx_like/graph/transform_scope.h"
#include "mlx_like/runtime/debug.h"
#include "mlx_like/runtime/host/locks.h"

namespace mlx_like {
namespace {

using Operation = GraphFunction::Operation;

/// `make_node` would claim it for the calling thread's trace, and might open a library's call.
NodeRef bare_node(const Primitive& primitive, const Operation& like, const Stream& stream) {
  return NodeRef(new (take_block(sizeof(Node))) Node{.dtype = like.dtype,
                                                     .primitive = &primitive,
                                                     .stream = stream,
                                                     .shape = like.shape,
                                                     .inputs = {},
                                                     .attributes = {},
                                                     .parameters = {}});
}

FunctionCall& new_call(std::shared_ptr<const GraphFunction> function, const Shape& shape,
                       Dtype dtype, const Stream& stream) {
  return *new (take_block(sizeof(FunctionCall))) FunctionCall{{.dtype = dtype,
                                                               .primitive = &primitives::function,
                                                               .stream = stream,
                                                               .shape = shape,
                                                               .inputs = {},
                                                               .attributes = {},
                                                               .parameters = {}},
                                                              std::move(function),
                                                              {}};
}

Inputs results_of_call(const std::shared_ptr<const GraphFunction>& function,
                       std::span<const NodeRef> arguments, const Stream& stream) {
  const std::vector<Operation>& operations = function->body().operations;
  const std::span<const uint32_t> wanted = function->results();
  const Operation& first = operations[wanted[0]];
  FunctionCall& call = wanted.size() == 1 ? new_call(function, first.shape, first.dtype, stream)
                                          : new_call(function, {0}, uint8, stream);
  NodeRef whole(&call);
  call.inputs.reserve(function->used_arguments().size());
  for (const uint32_t argument : function->used_arguments())
    call.inputs.push_back(arguments[argument]);

  Inputs results;
  if (wanted.size() == 1) {
    results.push_back(std::move(whole));
    return results;
  }
  results.reserve(wanted.size());
  call.results.resize(wanted.size());
  for (size_t place = 0; place < wanted.size(); ++place) {
    results.push_back(bare_node(primitives::function_result, operations[wanted[place]], stream));
    Node& result = *results.back();
    result.attributes.push_back(static_cast<int64_t>(place));
    result.inputs.push_back(whole);
    call.results[place] = &result;
  }
  return results;
}

}  // namespace

bool may_call(std::span<const NodeRef> arguments, const Stream& stream) {
  if (claiming_trace() != 0 || is_expanding_call() || debug::mode() != debug::Mode::off ||
      stream.state()->is_foreign) {
    return false;
  }
  const uint64_t oldest = TransformScope::oldest_active();
  return std::ranges::none_of(arguments, [&](const NodeRef& x) { return x->trace >= oldest; });
}

Inputs call_function(const std::shared_ptr<const GraphFunction>& function,
                     std::span<const NodeRef> arguments, const Stream& stream) {
  const GraphFunction::Body& body = function->body();
  Inputs results;
  if (!function->results().empty()) results = results_of_call(function, arguments, stream);
  if (results.size() == body.outputs.size()) return results;
  Inputs outputs;
  outputs.reserve(body.outputs.size());
  for (const GraphFunction::Slot output : body.outputs) {
    outputs.push_back(output.table == GraphFunction::kArguments ? arguments[output.index]
                      : output.table == GraphFunction::kLiterals
                          ? body.literals[output.index]
                          : results[function->result_of(outputs.size())]);
  }
  return outputs;
}

NodeRef copy_of_call(const FunctionCall& call) {
  FunctionCall& copy = new_call(call.function, call.shape, call.dtype, call.stream);
  NodeRef reference(&copy);
  copy.results.resize(call.results.size());
  return reference;
}

std::vector<NodeRef> operations_of(const FunctionCall& call) {
  const GraphFunction::Body& body = call.function->body();
  std::vector<NodeRef> arguments(body.argument_count);
  for (size_t i = 0; i < call.inputs.size(); ++i)
    arguments[call.function->used_arguments()[i]] = call.inputs[i];
  std::vector<NodeRef> built;
  built.reserve(body.operations.size());
  const NodeRef* const tables[] = {arguments.data(), body.literals.data(), built.data()};
  for (const Operation& operation : body.operations) {
    Node& node = *built.emplace_back(bare_node(*operation.primitive, operation, call.stream));
    node.attributes = operation.attributes;
    node.parameters = operation.parameters;
    for (const GraphFunction::Slot input : operation.inputs)
      node.inputs.push_back(tables[input.table][input.index]);
  }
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
  return operations[call->function->results()[is_result ? node->attributes[0] : 0]].get();
}

void open_call(FunctionCall& call, std::vector<NodeRef>& leftovers) {
  std::vector<NodeRef> operations = operations_of(call);
  leftovers.reserve(leftovers.size() + 1 + call.results.size() + operations.size());
  leftovers.emplace_back(&call);
  const auto lock = locked(Lock::live_nodes);
  for (size_t place = 0; place < call.results.size(); ++place) {
    NodeRef result = call.results[place] != nullptr ? revive(*call.results[place]) : NodeRef();
    if (!result) continue;
    result->inputs[0] = operations[call.function->results()[place]];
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

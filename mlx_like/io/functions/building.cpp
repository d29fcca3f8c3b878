#include "mlx_like/io/functions/building.h"

#include "mlx_like/graph/transform_scope.h"
#include "mlx_like/io/functions/builders.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/parts/random_words.h"

namespace mlx_like::functions {
namespace {

enum class Purpose : bool { checking, running };

std::vector<array> results_of(const Use& use, const std::vector<array>& constants,
                              Purpose purpose) {
  const std::string& name = use.operation.name;
  use.require(!use.operation.outputs.empty(), "an output");
  if (name == "constant") {
    const auto index = use.option<int64_t>("index");
    use.require(index >= 0 && index < std::ssize(constants), "an array that the file has");
    return {constants[index]};
  }
  if (name == "random_key") {
    return {purpose == Purpose::running ? array(random::implicit_key())
                                        : nodes::literal(0, uint64)};
  }
  for (const auto builders : {primitive_builders(), routine_builders()}) {
    const auto found = std::ranges::find(builders, name, &Builder::name);
    if (found != builders.end()) return found->build(use);
  }
  fail(name, "There is no such op. A later release may have written the file.");
}

void check_results(const Operation& operation, const std::vector<array>& results) {
  if (results.size() != operation.outputs.size()) {
    fail(operation.name, "It has ", results.size(), " outputs, not ", operation.outputs.size(),
         ".");
  }
  for (size_t i = 0; i < results.size(); ++i) {
    const ValueType type{results[i].dtype(), results[i].shape()};
    if (type != operation.outputs[i]) {
      fail(operation.name, "It gives ", type, ", not ", operation.outputs[i], ".");
    }
  }
}

std::vector<array> outputs_of(const Graph& graph, const std::vector<array>& constants,
                              std::vector<array> values, Purpose purpose) {
  const auto numbered = [&](const std::vector<size_t>& numbers) {
    std::vector<array> arrays;
    arrays.reserve(numbers.size());
    for (const size_t number : numbers) {
      if (number >= values.size()) fail("graph", "Value ", number, " is used before it exists.");
      arrays.push_back(values[number]);
    }
    return arrays;
  };
  for (const Operation& operation : graph.operations) {
    const auto results = results_of({operation, numbered(operation.inputs)}, constants, purpose);
    if (purpose == Purpose::checking) check_results(operation, results);
    values.insert(values.end(), results.begin(), results.end());
  }
  return numbered(graph.outputs);
}

}  // namespace

void check(const Graph& graph, const std::vector<array>& constants) {
  std::vector<array> valueless;
  valueless.reserve(graph.signature.inputs.size());
  for (const auto& [dtype, shape] : graph.signature.inputs) {
    valueless.emplace_back(make_node(primitives::input, shape, dtype, {}, {}));
  }
  outputs_of(graph, constants, std::move(valueless), Purpose::checking);
}

std::vector<array> build(const Graph& graph, const std::vector<array>& constants,
                         std::vector<array> arguments) {
  // Another shape may select another graph, which a shapeless `compile` must not skip.
  note_use_of_extents();
  return outputs_of(graph, constants, std::move(arguments), Purpose::running);
}

}  // namespace mlx_like::functions

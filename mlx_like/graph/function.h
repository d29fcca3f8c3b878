#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "mlx_like/graph/function_structure.h"
#include "mlx_like/graph/node.h"

namespace mlx_like {

/// A graph as an immutable value: operations on numbered arguments and streams. It refers to no
/// node but literals, and to no object of a user's, so any thread may drop it under any lock.
class GraphFunction {
 public:
  using Table = FunctionStructure::Table;
  using enum FunctionStructure::Table;
  using Slot = FunctionStructure::Slot;

  /// A view of a node, with numbers for its stream and its inputs.
  struct Operation {
    const Primitive* primitive;
    Dtype dtype;
    uint32_t stream;
    std::span<const int64_t> shape;
    std::span<const Slot> inputs;
    std::span<const int64_t> attributes;
    std::span<const int64_t> parameters;
  };

  class Builder;

  const FunctionStructure& structure() const { return *structure_; }

  size_t size() const { return structure_->code().operations.size(); }
  /// Inputs come before their users.
  Operation operation(size_t number) const {
    const FunctionStructure::Code& code = structure_->code();
    const FunctionStructure::Operation& operation = code.operations[number];
    return {operation.primitive,
            operation.dtype,
            operation.stream,
            operation.shape.of(extents_),
            operation.inputs.of(code.inputs),
            operation.attributes.of(code.attributes),
            operation.parameters.of(parameters_)};
  }
  size_t argument_count() const { return structure_->code().argument_count; }
  std::span<const NodeRef> literals() const { return literals_; }
  std::span<const Slot> outputs() const { return structure_->code().outputs; }

  /// For each operation in turn: its shape if that is free, its own parameters, and the bits of
  /// each of the function's literals that it takes.
  std::span<const int64_t> parameters() const { return parameters_; }

 private:
  GraphFunction() = default;

  std::shared_ptr<const FunctionStructure> structure_;
  std::vector<int64_t> parameters_;
  /// Every operation's shape.
  std::vector<int64_t> extents_;
  std::vector<NodeRef> literals_;
};

class GraphFunction::Builder {
 public:
  Slot add_argument();
  Slot add_literal(const NodeRef& literal);
  Slot add_operation(const Operation& operation);
  void add_output(Slot output) { code_.outputs.push_back(output); }

  std::shared_ptr<const GraphFunction> finish() &&;

 private:
  FunctionStructure::Code code_;
  GraphFunction function_;
};

/// As a Shape, or as a node's Integers.
template <class List>
List list_of(std::span<const int64_t> numbers) {
  return {numbers.begin(), numbers.end()};
}

}  // namespace mlx_like

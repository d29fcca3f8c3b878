#include "mlx_like/graph/function.h"

namespace mlx_like {
namespace {

template <class T>
FunctionStructure::Range append(std::vector<T>& list, std::span<const T> items) {
  const auto first = static_cast<uint32_t>(list.size());
  // They are too few for a call of memmove.
  for (const T item : items) list.push_back(item);
  return {first, static_cast<uint32_t>(items.size())};
}

GraphFunction::Slot slot(GraphFunction::Table table, size_t index) {
  return {table, static_cast<uint32_t>(index)};
}

}  // namespace

GraphFunction::Slot GraphFunction::Builder::add_argument() {
  return slot(kArguments, code_.argument_count++);
}

GraphFunction::Slot GraphFunction::Builder::add_literal(const NodeRef& literal) {
  code_.literals.push_back(literal->dtype);
  function_.literals_.push_back(literal);
  return slot(kLiterals, code_.literals.size() - 1);
}

GraphFunction::Slot GraphFunction::Builder::add_operation(const Operation& operation) {
  std::vector<int64_t>& parameters = function_.parameters_;
  if (operation.primitive->has_free_shape()) append(parameters, operation.shape);
  code_.operations.push_back(
      {operation.primitive, operation.dtype, operation.stream,
       append(code_.inputs, operation.inputs), append(code_.attributes, operation.attributes),
       append(function_.extents_, operation.shape), append(parameters, operation.parameters)});
  for (const Slot input : operation.inputs) {
    if (input.table == kLiterals)
      parameters.push_back(function_.literals_[input.index]->parameters[0]);
  }
  return slot(kOperations, code_.operations.size() - 1);
}

std::shared_ptr<const GraphFunction> GraphFunction::Builder::finish() && {
  function_.structure_ = FunctionStructure::of(std::move(code_), function_.literals_);
  // Their nodes would take most of a recording's memory, and few of them change with the shapes.
  const NodeRef* usual = function_.structure_->first_literals().data();
  for (NodeRef& literal : function_.literals_) {
    if (literal->parameters == (*usual)->parameters) literal = *usual;
    ++usual;
  }
  function_.parameters_.shrink_to_fit();
  function_.extents_.shrink_to_fit();
  return std::make_shared<const GraphFunction>(std::move(function_));
}

}  // namespace mlx_like

#pragma once

#include <type_traits>

#include "mlx_like/runtime/step_accesses.h"

namespace mlx_like::plan {

/// Gives all that a step consists of to the `symbol`, `buffer` and `program` of a visitor, and the
/// rest to its `word`. The bindings name every member, so that a new one cannot be forgotten here.
template <class Field, class Visitor>
void visit_fields(Field& field, Visitor& visitor) {
  using Kind = std::remove_const_t<Field>;
  const auto all = [&](auto&... parts) { (visit_fields(parts, visitor), ...); };
  if constexpr (std::is_same_v<Kind, Param>) {
    visitor.symbol(field);
  } else if constexpr (std::is_integral_v<Kind> || std::is_enum_v<Kind>) {
    visitor.word(static_cast<int64_t>(field));
  } else if constexpr (std::is_same_v<Kind, Access>) {
    auto& [buffer, offset, strides] = field;
    visitor.buffer(buffer);
    all(offset, strides);
  } else if constexpr (std::is_same_v<Kind, FusedStep>) {
    auto& [program, extents, operands, scalars] = field;
    visitor.program(*program);
    all(extents, operands, scalars);
  } else if constexpr (std::is_same_v<Kind, WeightFormat>) {
    auto& [encoding, bits, group_size] = field;
    all(encoding, bits, group_size);
  } else if constexpr (std::is_same_v<Kind, ProductOptions>) {
    auto& [format, along_k, selection, has_many_rows] = field;
    all(format, along_k, selection, has_many_rows);
  } else if constexpr (std::is_same_v<Kind, ProductStep::Weights>) {
    auto& [n, matrices, values, scales, biases, out] = field;
    all(n, matrices, values, scales, biases, out);
  } else if constexpr (std::is_same_v<Kind, ProductStep::Selector>) {
    auto& [indices, x_matrices] = field;
    all(indices, x_matrices);
  } else if constexpr (std::is_same_v<Kind, ProductStep>) {
    auto& [options, dtype, widens, batch, m, k, x, weights, selector, prologue, epilogue, keeps_x,
           keeps_outputs] = field;
    all(options, dtype, widens, batch, m, k, x, weights, selector, prologue, epilogue, keeps_x,
        keeps_outputs);
  } else if constexpr (std::is_same_v<Kind, ScatterStep>) {
    auto& [combine, dtype, count, height, width, target, rows, updates] = field;
    all(combine, dtype, count, height, width, target, rows, updates);
  } else if constexpr (std::is_same_v<Kind, RoutineStep::Operand>) {
    auto& [dtype, shape, access] = field;
    all(dtype, shape, access);
  } else if constexpr (std::is_same_v<Kind, RoutineStep>) {
    auto& [routine, options, parameters, inputs, outputs] = field;
    all(routine, options, parameters, inputs, outputs);
  } else if constexpr (std::is_same_v<Kind, ActionStep>) {
    auto& [node, inputs, out] = field;
    visitor.word(node);
    all(inputs, out);
  } else if constexpr (requires { field.has_value(); }) {
    visitor.word(field.has_value());
    if (field) all(*field);
  } else if constexpr (requires { field.index(); }) {
    visitor.word(static_cast<int64_t>(field.index()));
    std::visit(all, field);
  } else {
    visitor.word(static_cast<int64_t>(field.size()));
    for (auto& element : field) all(element);
  }
}

}  // namespace mlx_like::plan

#include "mlx_like/plan/chunks/row_forms.h"

#include <algorithm>

#include "mlx_like/graph/routine_node.h"
#include "mlx_like/plan/lower/layout.h"

namespace mlx_like::plan {
namespace {

using Kind = Primitive::Kind;
using Role = RowOperand::Role;

Kind kind_of(const Item& item) {
  return item.is(Walk::kLeaf) ? Kind::input : item.node->primitive->kind;
}

/// Whether it has its input's elements in their order, where those are few enough for int32.
bool keeps_positions(const Item& item) {
  const Node& node = *item.node;
  if (kind_of(item) == Kind::expand_dims || kind_of(item) == Kind::reshape) return true;
  return kind_of(item) == Kind::elementwise && static_cast<Op>(node.attributes[0]) == Op::cast &&
         is_integer(node.dtype) && size_of(node.dtype) >= 4;
}

}  // namespace

bool has_shared_weights(const Item& item, const std::vector<Item>& items) {
  if (kind_of(item) == Kind::matmul) return items[item.inputs[1]].node->shape.size() == 2;
  if (kind_of(item) != Kind::routine) return false;
  const RoutineForm form = RoutineForm::of(*item.node);
  return form.routine == Routine::projection &&
         options_from<ProductOptions>(form.options(*item.node)).selection ==
             WeightSelection::shared;
}

std::optional<RowForm> RowForms::row_by_row(ItemId id) {
  const Item& item = items_[id];
  const Syms& shape = shapes_[id];
  const std::optional<size_t> axis = last_row_axis(shape);
  if (!axis || kind_of(item) == Kind::input) return {};
  RowForm form{RowForm::Kind::rows, *axis};
  if (kind_of(item) == Kind::elementwise || kind_of(item) == Kind::broadcast) {
    for (const ItemId input : item.inputs) form.operands.push_back(repeated(input, shape, *axis));
    return form;
  }
  if (kind_of(item) == Kind::gather)
    return add_gather_operands(item, form) ? std::optional(form) : std::nullopt;
  if (!keeps_rows_apart(item, *axis)) return {};
  for (const ItemId input : item.inputs) {
    const bool is_weight = !form.operands.empty() && kind_of(item) != Kind::concatenate;
    const std::optional<RowOperand> operand = is_weight ? RowOperand{} : rows_of(input);
    if (!operand) return {};
    form.operands.push_back(*operand);
  }
  return form;
}

std::optional<RowForm> RowForms::transposed(ItemId id) {
  const Item& item = items_[id];
  if (kind_of(item) != Kind::transpose || shapes_[id].size() != 2 || item.node->attributes[0] != 1)
    return {};
  const std::optional<RowOperand> operand = rows_of(item.inputs[0]);
  if (!operand || operand->axis != 0) return {};
  return RowForm{RowForm::Kind::transposed, 1, {*operand}};
}

std::optional<RowForm> RowForms::sum(ItemId id) {
  const Item& item = items_[id];
  if (kind_of(item) == Kind::matmul) {
    const Syms& left = shapes_[item.inputs[0]];
    const Syms& right = shapes_[item.inputs[1]];
    if (shapes_[id].size() != 2 || !symbols_.equal(right[0], rows_)) return {};
    return RowForm{RowForm::Kind::sum, 0, {{Role::columns, left, 1}, {Role::rows, right, 0}}};
  }
  if (kind_of(item) != Kind::reduce || !is_floating(item.node->dtype) ||
      static_cast<Reduction>(item.node->attributes[0]) != Reduction::sum) {
    return {};
  }
  const std::optional<RowOperand> operand = rows_of(item.inputs[0]);
  if (!operand) return {};
  for (size_t axis = 0; axis <= operand->axis; ++axis) {
    if (shapes_[id][axis] != symbols_.one()) return {};
  }
  return RowForm{RowForm::Kind::sum, 0, {*operand}};
}

std::optional<size_t> RowForms::last_row_axis(const Syms& shape) {
  Sym count = symbols_.one();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    count = symbols_.multiply(count, shape[axis]);
    if (symbols_.less(count, rows_)) continue;
    return symbols_.equal(count, rows_) ? std::optional(axis) : std::nullopt;
  }
  return {};
}

std::optional<RowOperand> RowForms::rows_of(ItemId id) {
  const std::optional<size_t> axis = last_row_axis(shapes_[id]);
  if (!axis) return {};
  return RowOperand{Role::rows, shapes_[id], *axis};
}

/// For an input that broadcasts to the shape.
RowOperand RowForms::repeated(ItemId id, const Syms& shape, size_t axis) const {
  const Sym one = symbols_.one();
  Syms aligned = pick(shapes_[id], trailing_axes(shapes_[id].size(), shape.size()), one);
  const auto is_one = [one](Sym extent) { return extent == one; };
  if (std::all_of(aligned.begin(), aligned.begin() + axis + 1, is_one)) return {};
  std::copy_n(shape.begin(), axis + 1, aligned.begin());
  return {Role::rows, std::move(aligned), axis};
}

/// Given that the item and its input have all the rows.
bool RowForms::keeps_rows_apart(const Item& item, size_t axis) {
  const Integers& attributes = item.node->attributes;
  const size_t rank = item.node->shape.size();
  switch (kind_of(item)) {
    case Kind::alias:
      return item.inputs.size() == 1;
    case Kind::call:
    case Kind::contiguous:
    case Kind::reshape:
    case Kind::squeeze:
    case Kind::expand_dims:
      return true;
    case Kind::transpose:
      for (size_t i = 0; i <= axis; ++i) {
        if (attributes[i] != static_cast<int64_t>(i)) return false;
      }
      return true;
    case Kind::slice:
      for (size_t i = 0; i <= axis; ++i) {
        if (!symbols_.equal(item.parameters[i], shapes_[item.inputs[0]][i]) ||
            !symbols_.equal(item.parameters[rank + i], symbols_.zero())) {
          return false;
        }
      }
      return true;
    case Kind::concatenate:
      return static_cast<size_t>(attributes[0]) > axis;
    case Kind::reduce:
      return last_row_axis(shapes_[item.inputs[0]]) == axis &&
             !has_axis(static_cast<AxisMask>(attributes[1]), axis);
    default:
      return has_shared_weights(item, items_) && axis + 1 < rank;
  }
}

/// Either each row picks from the same row of the source, or all pick from one table.
bool RowForms::add_gather_operands(const Item& item, RowForm& form) {
  const size_t row_axes = form.axis + 1;
  const Syms& source = shapes_[item.inputs[0]];
  const Syms& indices = shapes_[item.inputs[1]];
  if (indices.size() < row_axes) return false;
  bool is_within_rows = item.inputs.size() > row_axes;
  for (size_t axis = 0; is_within_rows && axis < row_axes; ++axis)
    is_within_rows = counts_along(item.inputs[1 + axis], axis, source[axis]);
  form.operands.emplace_back();
  if (is_within_rows) {
    form.operands[0] = {Role::rows, source, form.axis};
    form.operands.resize(1 + row_axes, {Role::counter, indices, form.axis});
  }
  form.operands.resize(item.inputs.size(), {Role::rows, indices, form.axis});
  return true;
}

/// Whether the index is 0 … extent − 1 along one of its axes, and repeats that on the others.
bool RowForms::counts_along(ItemId index, size_t axis, Sym extent) {
  ItemId line = index;
  while (kind_of(items_[line]) == Kind::broadcast) line = items_[line].inputs[0];
  ItemId origin = line;
  while (keeps_positions(items_[origin])) origin = items_[origin].inputs[0];
  if (kind_of(items_[origin]) != Kind::iota) return false;
  const Syms& shape = shapes_[index];
  const Syms aligned =
      pick(shapes_[line], trailing_axes(shapes_[line].size(), shape.size()), symbols_.one());
  return symbols_.equal(shapes_[origin][0], extent) && symbols_.equal(aligned[axis], extent) &&
         symbols_.equal(shape[axis], extent) && symbols_.less(extent, symbols_.constant(INT32_MAX));
}

}  // namespace mlx_like::plan

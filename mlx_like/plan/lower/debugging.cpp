#include "mlx_like/plan/lower/debugging.h"

#include "mlx_like/base/error.h"
#include "mlx_like/graph/mean.h"

namespace mlx_like::plan {
namespace {

using Kind = Primitive::Kind;

std::string_view op_of(const Node& node) {
  switch (node.primitive->kind) {
    case Kind::elementwise:
      return info(static_cast<Op>(node.attributes[0])).name;
    case Kind::reduce:
      if (node.primitive == &primitives::mean) return "mean";
      return name_of(static_cast<Reduction>(node.attributes[0]));
    case Kind::routine:
      return mlx_like::name_of(RoutineForm::of(node).routine);
    case Kind::output:
      if (node.inputs[0]->primitive->kind == Kind::routine) return op_of(*node.inputs[0]);
      [[fallthrough]];
    case Kind::action:
      return node.stream.device.type == Device::cpu ? "host_call" : "custom_kernel";
    default:
      return node.primitive->name;
  }
}

bool can_make_nan(Kind kind) {
  return kind == Kind::elementwise || kind == Kind::reduce || kind == Kind::matmul ||
         kind == Kind::scatter || kind == Kind::call || kind == Kind::routine ||
         kind == Kind::output;
}

/// The other kinds are views, or are stored in any case.
bool would_fuse(Kind kind) {
  return kind == Kind::elementwise || kind == Kind::reduce || kind == Kind::gather ||
         kind == Kind::iota;
}

}  // namespace

std::string_view name_of(Reduction reduction) {
  static constexpr std::string_view kNames[] = {"sum", "prod", "max", "min", "argmax", "argmin"};
  return kNames[static_cast<int>(reduction)];
}

const char* site_of(const Node& node) {
  if (node.origin == nullptr) return debug::intern(op_of(node));
  return debug::intern(concat(op_of(node), " at ", node.origin));
}

DebuggedItem::DebuggedItem(const Lowering& l, const std::vector<Item>& items, debug::Mode mode)
    : l_(l), id_(static_cast<ItemId>(&l.item - items.data())) {
  const Kind kind = l.node.primitive->kind;
  // A call is judged as a whole, since its body may make a NaN and then discard it.
  const bool is_in_body = id_ + 1 < items.size() && items[id_ + 1].origin == l.item.origin;
  if (mode != debug::Mode::stop_at_nan || is_in_body || !can_make_nan(kind) ||
      !is_inexact(l.node.dtype)) {
    return;
  }
  const ExprId no = l.expressions.scalar(bool_, l.symbols.zero());
  ExprId clean = l.expressions.scalar(bool_, l.symbols.one());
  const Item& reader = kind == Kind::output ? items[l.item.inputs[0]] : l.item;
  for (const ItemId input : kind == Kind::call ? reader.arguments : reader.inputs) {
    if (!is_inexact(items[input].node->dtype) || l.values.is_empty(l.values[input].shape)) continue;
    const ExprId still = l.expressions.apply(Op::select, bool_, {has_nan(input), no, clean});
    clean = l.values.store(still, {}, l.stream);
  }
  clean_ = clean;
}

void DebuggedItem::finish() {
  if (l_.values.is_empty(l_.values[id_].shape)) return;
  if (would_fuse(l_.node.primitive->kind)) l_.values.in_memory(id_, l_.stream);
  if (!clean_ || !l_.values.is_stored(id_)) return;
  Draft& draft = l_.draft;
  const std::optional<size_t> writer =
      draft.buffers[l_.expressions[l_.values[id_].expr].buffer].writer;
  if (!writer || draft.steps[*writer].stream != l_.stream) return;

  // The index status is an index into an axis of one element: 1 is out of range.
  const ExprId no = l_.expressions.scalar(bool_, l_.symbols.zero());
  const ExprId guilty = l_.expressions.apply(Op::select, bool_, {*clean_, has_nan(id_), no});
  const BufferId word = draft.new_buffer({l_.symbols.constant(sizeof(StatusWord))}, uint8);
  const ExprId index_status =
      l_.expressions.index(l_.expressions.cast(guilty, int32), l_.symbols.one(), word);
  draft.kept.push_back(l_.expressions[l_.values.store(index_status, {}, l_.stream)].buffer);
  draft.checks.push_back(
      {l_.item.origin, l_.item.position, word, l_.symbols.constant(debug::kNanCheck), {}});
}

ExprId DebuggedItem::has_nan(ItemId id) {
  const Value& value = l_.values[id];
  const Syms point(value.shape.size(), l_.symbols.one());
  ExprId found = l_.expressions.apply(Op::not_equal, bool_, {value.expr, value.expr});
  AxisMask axes = 0;
  if (value.shape != point) {
    found = l_.expressions.reduce(Reduction::max, found);
    for (size_t axis = 0; axis < point.size(); ++axis) axes |= AxisMask{1} << axis;
  }
  const BufferId flag = l_.draft.new_buffer(point, bool_);
  l_.draft.add_store(l_.stream, value.shape, axes, {flag, row_major(l_.symbols, point), found},
                     Writes::alone);
  return l_.expressions.load(flag, bool_, row_major(l_.symbols, {}));
}

}  // namespace mlx_like::plan

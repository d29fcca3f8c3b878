#include "mlx_like/transforms/gradients/row_picks.h"

#include <algorithm>

#include "mlx_like/graph/ties.h"
#include "mlx_like/ops/indexing.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/operators.h"
#include "mlx_like/ops/views.h"
#include "mlx_like/runtime/host/locks.h"

namespace mlx_like {
namespace {

using Kind = Primitive::Kind;

/// Whether the node has its input's elements in their order, where those are few enough for int32.
bool keeps_positions(const Node& node) {
  const Kind kind = node.primitive->kind;
  if (kind == Kind::expand_dims || kind == Kind::reshape) return true;
  return kind == Kind::elementwise && static_cast<Op>(node.attributes[0]) == Op::cast &&
         is_integer(node.dtype) && size_of(node.dtype) >= 4;
}

/// Whether an index array is 0 … extent − 1 along one of its axes, and repeats that on the others,
/// with `stride` elements from one position to the next.
bool counts_rows(const Node& index, int64_t extent, int64_t stride) {
  const Node* node = &index;
  const auto is_pending = [&] { return node->contents.load() == nullptr; };
  while (is_pending() && node->primitive->kind == Kind::broadcast) node = node->inputs[0].get();
  const Shape& line = node->shape;
  while (is_pending() && keeps_positions(*node)) node = node->inputs[0].get();
  if (node->primitive->kind != Kind::iota || node->shape[0] != extent) return false;
  if (extent == 1) return true;
  const auto axes_after = line.end() - std::ranges::find(line, extent) - 1;
  return axes_after >= 0 && extent <= INT32_MAX &&
         element_count({index.shape.end() - axes_after, index.shape.end()}) == stride;
}

}  // namespace

std::optional<size_t> axis_of_row_picks(const Node& gather) {
  const Shape& source = gather.inputs[0]->shape;
  if (source.size() < 2 || gather.inputs.size() != 1 + source.size()) return std::nullopt;
  // The indices are outside the trace, so another thread's evaluation could drop their inputs.
  const auto lock = locked(Lock::scheduling);
  std::optional<size_t> along;
  int64_t rows = 1;
  for (size_t axis = source.size(); axis-- > 0;) {
    if (counts_rows(*gather.inputs[1 + axis], source[axis], rows)) {
      rows *= source[axis];
    } else if (std::exchange(along, axis)) {
      return std::nullopt;
    }
  }
  return rows == element_count(gather.shape) ? along : std::nullopt;
}

array spread_over_rows(const array& picked, size_t axis, const array& g) {
  const Node& gather = *picked.node();
  const Shape& source = gather.inputs[0]->shape;
  Shape rows = source;
  const int64_t length = std::exchange(rows[axis], 1);
  const auto count = [length] { return nodes::positions(length, length, {}); };
  const array positions =
      nodes::along_axis(count(), static_cast<int>(axis), static_cast<int>(rows.size()), {});
  const NodeRef& given = gather.inputs[1 + axis];
  const array witnessed(make_node(primitives::witnessed, given->shape, given->dtype, gather.stream,
                                  {given, picked.node()}));
  // A gather from 0, 1, 2 … checks the indices. At the source's shape it needs no kernel of its
  // own.
  const array index = take(count(), broadcast_to(reshape(witnessed, rows), source), 0);
  return where(positions == index, reshape(g, rows), nodes::literal(0, g.dtype()));
}

}  // namespace mlx_like

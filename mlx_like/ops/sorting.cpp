#include "mlx_like/ops/sorting.h"

#include "mlx_like/ops/cast.h"
#include "mlx_like/ops/creation.h"
#include "mlx_like/ops/elementwise.h"
#include "mlx_like/ops/indexing.h"
#include "mlx_like/ops/logic.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/nodes/routine.h"
#include "mlx_like/ops/views.h"
#include "mlx_like/runtime/routines/sort.h"

namespace mlx_like {
namespace {

void check_position_fits(std::string_view op, int64_t highest) {
  if (highest > UINT32_MAX) {
    fail(op, "Positions are uint32, but would reach ", highest, ". Split the axis.");
  }
}

/// The first or the last `count` results of a sort, with or without the other elements.
struct Selection {
  /// Whether it costs less than a sort. The choice is made here, so that all devices agree.
  bool pays(int64_t length) const {
    return length > 1024 && length <= UINT32_MAX && count > 0 && count <= kMaxSelected &&
           4 * count <= length;
  }

  SortPart part = SortPart::all;
  int64_t count = 0;
  bool keeps_others = true;
};

/// The whole sort, unless the selection pays.
array sorted(std::string_view op, SortResult result, const array& a, int axis, StreamOrDevice s,
             const Selection& selection = {}) {
  const int along = checked_axis(op, axis, a.shape());
  const Dtype dtype = result == SortResult::values ? a.dtype() : uint32;
  if (a.size() == 0) return nodes::unchanged(astype(a, dtype, s));
  if (result == SortResult::positions) check_position_fits(op, a.shape()[along] - 1);
  const bool is_last = along == a.ndim() - 1;
  const array rows = is_last ? a : moveaxis(a, along, -1, s);
  RoutineUse use{Routine::sort, words_of(SortOptions{result}), {{rows}}, {{rows.shape(), dtype}}};
  if (selection.pays(rows.shape().back())) {
    use.options = words_of(SortOptions{result, selection.part});
    use.parameters = {selection.count};
    if (!selection.keeps_others) use.outputs[0].shape.back() = selection.count;
  }
  const array out = use.apply(s)[0];
  return is_last ? out : moveaxis(out, -1, along, s);
}

/// Selects the elements from the nearer end up to `kth`.
array partitioned(std::string_view op, SortResult result, const array& a, int64_t kth, int axis,
                  StreamOrDevice s) {
  const int64_t length = a.shape()[checked_axis(op, axis, a.shape())];
  if (kth < -length || kth >= length) {
    fail(op, "`kth` is ", kth, ", but axis ", axis, " of shape ", a.shape(), " has ", length,
         " elements.");
  }
  const int64_t place = kth < 0 ? kth + length : kth;
  return sorted(op, result, a, axis, s,
                place < length / 2 ? Selection{SortPart::first, place + 1}
                                   : Selection{SortPart::last, length - place});
}

/// The other axes, followed by these as one.
array as_rows(const array& a, AxisMask axes, StreamOrDevice s) {
  std::vector<int> order;
  for (const bool merged : {false, true}) {
    for (int axis = 0; axis < a.ndim(); ++axis) {
      if (has_axis(axes, axis) == merged) order.push_back(axis);
    }
  }
  Shape shape = nodes::reduced_shape(a.shape(), axes, /*keepdims=*/false);
  shape.push_back(nodes::reduced_count(a.shape(), axes));
  return reshape(transpose(a, order, s), shape, s);
}

array median_over(const array& a, AxisMask axes, bool keepdims, StreamOrDevice s) {
  const int64_t count = nodes::reduced_count(a.shape(), axes);
  if (count == 0) fail("median", "An empty axis of shape ", a.shape(), " has no median.");
  const array rows = sort(as_rows(a, axes, s), -1, s);
  const Dtype wide = accumulator_of(a.dtype());
  const auto element = [&](int64_t i) { return astype(take(rows, i, -1, s), wide, s); };
  array middle = element(count / 2);
  if (count % 2 == 0) {
    const auto halved = [&](const array& x) { return multiply(x, nodes::literal(0.5, wide), s); };
    const array lower = element(count / 2 - 1);
    const array total = add(lower, middle, s);
    middle = where(isinf(total, s), add(halved(lower), halved(middle), s), halved(total), s);
  }
  if (is_inexact(a.dtype())) {
    const array last = element(count - 1);
    middle = where(isnan(last, s), last, middle, s);
  }
  return nodes::insert_axes(astype(middle, floating_of(a.dtype()), s), keepdims ? axes : 0, s);
}

}  // namespace

array sort(const array& a, int axis, StreamOrDevice s) {
  return sorted("sort", SortResult::values, a, axis, s);
}
array sort(const array& a, StreamOrDevice s) { return sort(flatten(a, s), 0, s); }

array argsort(const array& a, int axis, StreamOrDevice s) {
  return sorted("argsort", SortResult::positions, a, axis, s);
}
array argsort(const array& a, StreamOrDevice s) { return argsort(flatten(a, s), 0, s); }

array partition(const array& a, int64_t kth, int axis, StreamOrDevice s) {
  return partitioned("partition", SortResult::values, a, kth, axis, s);
}
array partition(const array& a, int64_t kth, StreamOrDevice s) {
  return partition(flatten(a, s), kth, 0, s);
}

array argpartition(const array& a, int64_t kth, int axis, StreamOrDevice s) {
  return partitioned("argpartition", SortResult::positions, a, kth, axis, s);
}
array argpartition(const array& a, int64_t kth, StreamOrDevice s) {
  return argpartition(flatten(a, s), kth, 0, s);
}

array topk(const array& a, int64_t k, int axis, StreamOrDevice s) {
  const int along = checked_axis("topk", axis, a.shape());
  const int64_t length = a.shape()[along];
  if (k < 0 || k > length) {
    fail("topk", "`k` is ", k, ", but must be from 0 to ", length, " for axis ", axis, " of shape ",
         a.shape(), ".");
  }
  const array ascending = sorted("topk", SortResult::values, a, along, s,
                                 {.part = SortPart::last, .count = k, .keeps_others = false});
  const int64_t end = ascending.shape()[along];
  return nodes::slice_axis(ascending, along, end - k, end, s);
}
array topk(const array& a, int64_t k, StreamOrDevice s) { return topk(flatten(a, s), k, 0, s); }

array median(const array& a, const std::vector<int>& axes, bool keepdims, StreamOrDevice s) {
  return median_over(a, nodes::checked_axes("median", axes, a.shape()), keepdims, s);
}
array median(const array& a, int axis, bool keepdims, StreamOrDevice s) {
  return median_over(a, nodes::checked_axes("median", axis, a.shape()), keepdims, s);
}
array median(const array& a, bool keepdims, StreamOrDevice s) {
  return median_over(a, nodes::first_axes(a.ndim()), keepdims, s);
}
array median(const array& a, StreamOrDevice s) { return median(a, /*keepdims=*/false, s); }

array searchsorted(const array& sorted_sequence, const array& values, std::string_view side,
                   StreamOrDevice s) {
  constexpr std::string_view kOp = "searchsorted";
  if (sorted_sequence.ndim() != 1) {
    fail(kOp, "The sorted sequence must be a vector, but has shape ", sorted_sequence.shape(), ".");
  }
  if (side != "left" && side != "right") {
    fail(kOp, "`side` is '", side, "', but must be 'left' or 'right'.");
  }
  check_position_fits(kOp, sorted_sequence.size());
  if (sorted_sequence.size() == 0 || values.size() == 0) return zeros(values.shape(), uint32, s);
  const Dtype dtype = promote_types(sorted_sequence.dtype(), values.dtype());
  const SortOptions options{side == "left" ? SortResult::first_places : SortResult::last_places};
  const RoutineUse use{Routine::sort,
                       words_of(options),
                       {{astype(sorted_sequence, dtype, s)}, {astype(values, dtype, s)}},
                       {{values.shape(), uint32}}};
  return use.apply(s)[0];
}

}  // namespace mlx_like

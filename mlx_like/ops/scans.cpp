#include "mlx_like/ops/scans.h"

#include "mlx_like/ops/cast.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/nodes/routine.h"
#include "mlx_like/ops/views.h"
#include "mlx_like/runtime/routines/scan.h"

namespace mlx_like {
namespace {

Dtype result_dtype(Scan kind, Dtype dtype) {
  if (kind == Scan::logsumexp) return floating_of(dtype);
  return kind == Scan::sum && dtype == bool_ ? int32 : dtype;
}

array scan(std::string_view op, Scan kind, const array& a, int axis, bool reverse, bool inclusive,
           StreamOrDevice s) {
  const auto later_axes = static_cast<uint8_t>(a.ndim() - 1 - checked_axis(op, axis, a.shape()));
  const array x = astype(a, result_dtype(kind, a.dtype()), s);
  if (x.size() == 0) return nodes::unchanged(x);
  const ScanOptions options{kind, later_axes, reverse, inclusive};
  return RoutineUse{Routine::scan, words_of(options), {{x}}, {{x.shape(), x.dtype()}}}.apply(s)[0];
}

}  // namespace

array cumsum(const array& a, int axis, bool reverse, bool inclusive, StreamOrDevice s) {
  return scan("cumsum", Scan::sum, a, axis, reverse, inclusive, s);
}
array cumsum(const array& a, bool reverse, bool inclusive, StreamOrDevice s) {
  return cumsum(flatten(a, s), 0, reverse, inclusive, s);
}

array cumprod(const array& a, int axis, bool reverse, bool inclusive, StreamOrDevice s) {
  return scan("cumprod", Scan::prod, a, axis, reverse, inclusive, s);
}
array cumprod(const array& a, bool reverse, bool inclusive, StreamOrDevice s) {
  return cumprod(flatten(a, s), 0, reverse, inclusive, s);
}

array cummax(const array& a, int axis, bool reverse, bool inclusive, StreamOrDevice s) {
  return scan("cummax", Scan::max, a, axis, reverse, inclusive, s);
}
array cummax(const array& a, bool reverse, bool inclusive, StreamOrDevice s) {
  return cummax(flatten(a, s), 0, reverse, inclusive, s);
}

array cummin(const array& a, int axis, bool reverse, bool inclusive, StreamOrDevice s) {
  return scan("cummin", Scan::min, a, axis, reverse, inclusive, s);
}
array cummin(const array& a, bool reverse, bool inclusive, StreamOrDevice s) {
  return cummin(flatten(a, s), 0, reverse, inclusive, s);
}

array logcumsumexp(const array& a, int axis, bool reverse, bool inclusive, StreamOrDevice s) {
  return scan("logcumsumexp", Scan::logsumexp, a, axis, reverse, inclusive, s);
}
array logcumsumexp(const array& a, bool reverse, bool inclusive, StreamOrDevice s) {
  return logcumsumexp(flatten(a, s), 0, reverse, inclusive, s);
}

}  // namespace mlx_like

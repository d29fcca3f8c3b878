// A sum is linear. The derivative of every other scan is a linear recurrence, which needs no
// division, and so is right at zeros and to any order.
#include "mlx_like/runtime/routines/scan.h"

#include <limits>

#include "mlx_like/ops/creation.h"
#include "mlx_like/ops/joining.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/operators.h"
#include "mlx_like/transforms/rules/rules.h"

namespace mlx_like {
namespace {

array scanned(const array& a, const ScanOptions& options) {
  return RoutineUse{Routine::scan, words_of(options), {{a}}, {{a.shape(), a.dtype()}}}.apply({})[0];
}

/// The scanned axis, in one of its two directions.
class Line {
 public:
  Line(const array& a, const ScanOptions& options)
      : axis_(a.ndim() - 1 - options.later_axes),
        length_(a.shape(axis_)),
        reverse_(options.reverse) {}

  /// Each element moved one place on, behind a zero.
  array delayed(const array& a) const {
    return joined(zeros_like(part(a, 0, 1)), part(a, 0, length_ - 1));
  }

  /// h[i] = factors[i] h[i − 1] + terms[i], by doubling the span that each element covers.
  array recurrence(array factors, array terms) const {
    for (int64_t span = 1; span < length_; span *= 2) {
      const auto early = [&](const array& a) { return part(a, 0, length_ - span); };
      const auto late = [&](const array& a) { return part(a, span, length_); };
      terms = joined(part(terms, 0, span), late(factors) * early(terms) + late(terms));
      factors = joined(part(factors, 0, span), late(factors) * early(factors));
    }
    return terms;
  }

 private:
  array part(const array& a, int64_t first, int64_t last) const {
    return reverse_ ? nodes::slice_axis(a, axis_, length_ - last, length_ - first, {})
                    : nodes::slice_axis(a, axis_, first, last, {});
  }

  array joined(const array& first, const array& second) const {
    return reverse_ ? concatenate({second, first}, axis_) : concatenate({first, second}, axis_);
  }

  int axis_;
  int64_t length_;
  bool reverse_;
};

/// The derivatives of each inclusive result: by the result before it, and by its own element.
struct Slopes {
  array by_previous;
  array by_element;
};

Slopes slopes_of(const array& input, ScanOptions options) {
  const array x = astype(input, accumulator_of(input.dtype()));
  options.inclusive = false;
  const array before = scanned(x, options);
  if (options.kind == Scan::prod) return {x, before};
  if (options.kind == Scan::logsumexp) {
    options.inclusive = true;
    const array after = scanned(x, options);
    // While nothing has any weight, nothing has a share.
    const array is_empty = real(after) == -std::numeric_limits<double>::infinity();
    const array total = where(is_empty, nodes::literal(0, x.dtype()), after);
    return {exp(before - total), exp(x - total)};
  }
  // Of equal extremes the latest counts.
  const array leads = (options.kind == Scan::max ? x >= before : x <= before) || isnan(x);
  return {astype(!leads, x.dtype()), astype(leads, x.dtype())};
}

Tangents scan_vjp(const RoutineUse& use, const std::vector<array>& /*outputs*/,
                  const Tangents& cotangents, const std::vector<bool>& /*wanted*/) {
  const auto options = options_from<ScanOptions>(use.options);
  ScanOptions opposite = options;
  opposite.reverse = !options.reverse;
  const array& cotangent = cotangents[0].value();
  if (options.kind == Scan::sum) return {scanned(cotangent, opposite)};
  const Slopes slopes = slopes_of(use.inputs[0].value, options);
  const Line back(cotangent, opposite);
  const array wide = astype(cotangent, slopes.by_element.dtype());
  const array totals = back.recurrence(back.delayed(conjugate(slopes.by_previous)),
                                       options.inclusive ? wide : back.delayed(wide));
  return {astype(totals * conjugate(slopes.by_element), cotangent.dtype())};
}

Tangents scan_jvp(const RoutineUse& use, const std::vector<array>& /*outputs*/,
                  const Tangents& tangents) {
  const auto options = options_from<ScanOptions>(use.options);
  const array& tangent = tangents[0].value();
  if (options.kind == Scan::sum) return {scanned(tangent, options)};
  const Slopes slopes = slopes_of(use.inputs[0].value, options);
  const Line line(tangent, options);
  const array totals = line.recurrence(slopes.by_previous, slopes.by_element * tangent);
  return {astype(options.inclusive ? totals : line.delayed(totals), tangent.dtype())};
}

std::vector<array> scan_vmap(const RoutineUse& use, const std::vector<array>& inputs,
                             const std::vector<bool>& /*mapped*/) {
  return {scanned(inputs[0], options_from<ScanOptions>(use.options))};
}

}  // namespace

const RoutineRules kScanRules{scan_vjp, scan_jvp, scan_vmap};

}  // namespace mlx_like

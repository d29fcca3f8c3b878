#include "mlx_like/ops/cast.h"
#include "mlx_like/ops/scans.h"
#include "mlx_like/ops/sorting.h"
#include "mlx_like/ops/unique.h"
#include "python/src/array/operands.h"
#include "python/src/binding/function.h"

namespace mlx_like::python {
namespace {

using Axis = std::optional<int>;
using ScanAlong = array (*)(const array&, int, bool, bool, StreamOrDevice);
using ScanFlat = array (*)(const array&, bool, bool, StreamOrDevice);

template <ScanAlong kAlong, ScanFlat kFlat>
array scan(const array& a, Axis axis, bool reverse, bool inclusive, StreamOrDevice s) {
  return axis ? kAlong(a, *axis, reverse, inclusive, s) : kFlat(a, reverse, inclusive, s);
}

template <ScanAlong kAlong, ScanFlat kFlat>
array scan_as(const array& a, Axis axis, bool reverse, bool inclusive, std::optional<Dtype> dtype,
              StreamOrDevice s) {
  return scan<kAlong, kFlat>(dtype ? astype(a, *dtype, s) : a, axis, reverse, inclusive, s);
}

template <array (*kAlong)(const array&, int, StreamOrDevice),
          array (*kFlat)(const array&, StreamOrDevice)>
array order(const array& a, Axis axis, StreamOrDevice s) {
  return axis ? kAlong(a, *axis, s) : kFlat(a, s);
}

template <array (*kAlong)(const array&, int64_t, int, StreamOrDevice),
          array (*kFlat)(const array&, int64_t, StreamOrDevice)>
array select(const array& a, int64_t k, Axis axis, StreamOrDevice s) {
  return axis ? kAlong(a, k, *axis, s) : kFlat(a, k, s);
}

void bind_scans(nb::module_& m) {
  const auto op = [&m](std::string_view name, std::string_view extra, std::string_view doc,
                       auto function) {
    return def(m,
               concat(name, "(a, /, axis=None, *, reverse=False, inclusive=True, ", extra,
                      "stream=None)"),
               concat(
                   doc,
                   "\n\nWithout `axis` it runs along the flattened array, and with `reverse` "
                   "from the end. Without `inclusive` an element is left out of its own result."),
               function)
        .method();
  };
  op("cumsum", "dtype=None, ", "Running sums, of `a` converted to `dtype`. Bool gives int32.",
     scan_as<cumsum, cumsum>)
      .alias("cumulative_sum");
  op("cumprod", "dtype=None, ", "Running products, of `a` converted to `dtype`.",
     scan_as<cumprod, cumprod>)
      .alias("cumulative_prod");
  op("cummax", "", "The largest element so far, or NaN after one.", scan<cummax, cummax>);
  op("cummin", "", "The smallest element so far, or NaN after one.", scan<cummin, cummin>);
  op("logcumsumexp", "", "log(cumsum(exp(a))), without overflow.",
     scan<logcumsumexp, logcumsumexp>);
}

void bind_sorts(nb::module_& m) {
  const auto op = [&m](std::string_view head, std::string_view doc, auto function) {
    def(m, concat(head, ", axis=-1, *, stream=None)"),
        concat(doc, "\n\nNaN counts as the largest. With `axis=None`, `a` is flattened first."),
        function);
  };
  op("sort(a, /", "The elements in ascending order. Equal ones keep theirs.", order<sort, sort>);
  op("argsort(a, /", "The positions from which `sort` takes its elements, as uint32.",
     order<argsort, argsort>);
  op("partition(a, /, kth",
     "Puts element `kth` where `sort` would, with no larger one before and no smaller one after.",
     select<partition, partition>);
  op("argpartition(a, /, kth",
     "The positions from which `partition` takes its elements, as uint32.",
     select<argpartition, argpartition>);
  op("topk(a, /, k", "The `k` largest elements, in no promised order.", select<topk, topk>);

  def(m, "median(a, /, axis=None, keepdims=False, *, stream=None)",
      "The middle element, or the mean of the middle two; NaN if any is. Integers give float32.",
      [](const array& a, const std::optional<std::vector<int>>& axes, bool keepdims,
         StreamOrDevice s) {
        return axes ? median(a, *axes, keepdims, s) : median(a, keepdims, s);
      });
  def(m,
      "unique(a, /, size, return_index=False, return_inverse=False, return_counts=False, "
      "fill_value: Operand | None = None, *, stream=None)",
      "The `size` smallest distinct elements in ascending order. Each NaN is distinct.\n\n"
      "If there are fewer, `fill_value` follows, by default the first of them. The flags make it "
      "a\n"
      "tuple, with: the first position of each in the flattened `a`, the place of each element of\n"
      "`a` among them, and their counts.",
      [](const array& a, int64_t size, bool index, bool inverse, bool counts, Argument given,
         StreamOrDevice s) {
        std::optional<array> fill;
        if (!given.is_none()) fill = values_for(given, a.dtype());
        const std::vector<array> all = unique(a, size, index, inverse, counts, fill, s);
        return all.size() == 1 ? wrap(all[0]) : nb::object(nb::tuple(to_python(all)));
      });
  def(m, "searchsorted(sorted_sequence, values, /, side='left', *, stream=None)",
      "Where each value would go in a sorted vector, as uint32: on the 'left' or the 'right' of "
      "its "
      "equals.",
      [](const array& sequence, Argument values, const std::string& side, StreamOrDevice s) {
        return searchsorted(sequence, operand_beside(values, sequence.dtype()), side, s);
      });
}

}  // namespace

void bind_ordering(nb::module_& m) {
  bind_scans(m);
  bind_sorts(m);
}

}  // namespace mlx_like::python

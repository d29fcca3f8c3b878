#include "mlx_like/ops/reductions.h"
#include "mlx_like/base/integers.h"
#include "mlx_like/ops/statistics.h"
#include "python/src/binding/function.h"

namespace mlx_like::python {
namespace {

using Axes = std::vector<int>;

Axes axes_or_all(std::optional<Axes> given, const array& a) {
  return given ? std::move(*given) : consecutive(a.ndim());
}

template <array (*kOp)(const array&, const Axes&, bool, StreamOrDevice)>
array over_axes(const array& a, std::optional<Axes> axes, bool flag, StreamOrDevice s) {
  return kOp(a, axes_or_all(std::move(axes), a), flag, s);
}

template <array (*kOp)(const array&, const Axes&, bool, int, StreamOrDevice)>
array spread(const array& a, std::optional<Axes> axes, bool keepdims, int ddof, Argument correction,
             StreamOrDevice s) {
  return kOp(a, axes_or_all(std::move(axes), a), keepdims,
             correction.is_none() ? ddof : correction.as<int>(), s);
}

template <array (*kAlong)(const array&, int, bool, StreamOrDevice),
          array (*kFlat)(const array&, bool, StreamOrDevice)>
array position(const array& a, std::optional<int> axis, bool keepdims, StreamOrDevice s) {
  return axis ? kAlong(a, *axis, keepdims, s) : kFlat(a, keepdims, s);
}

}  // namespace

void bind_reductions(nb::module_& m) {
  const auto op = [&m](std::string_view name, std::string_view doc, auto function) {
    def(m, concat(name, "(a, /, axis=None, keepdims=False, *, stream=None)"),
        concat(doc,
               "\n\nWithout `axis` it covers every element. With `keepdims` the reduced axes "
               "stay, with extent 1."),
        function)
        .method();
  };
  op("sum", "The sum. Bool and small integers widen to 32 bits.", over_axes<sum>);
  op("prod", "The product. Bool and small integers widen to 32 bits.", over_axes<prod>);
  op("max", "The largest element, or NaN if there is one.", over_axes<max>);
  op("min", "The smallest element, or NaN if there is one.", over_axes<min>);
  op("all", "Whether every element is nonzero.", over_axes<all>);
  op("any", "Whether some element is nonzero.", over_axes<any>);
  op("mean", "The average. Integers give float32.", over_axes<mean>);
  op("logsumexp", "log(sum(exp(a))), without overflow.", over_axes<logsumexp>);
  op("argmax", "The first position of the largest element or of a NaN, as uint32.",
     position<argmax, argmax>);
  op("argmin", "The first position of the smallest element or of a NaN, as uint32.",
     position<argmin, argmin>);

  def(m, "minmax(a, /, axis=None, keepdims=False, *, stream=None) -> tuple[array, array]",
      "`min` and `max`.",
      [](const array& a, std::optional<Axes> axes, bool keepdims, StreamOrDevice s) {
        const auto [low, high] = minmax(a, axes_or_all(std::move(axes), a), keepdims, s);
        return nb::make_tuple(wrap(low), wrap(high));
      });

  constexpr const char* kSpread =
      "(a, /, axis=None, keepdims=False, ddof=0, *, correction: int | None = None, stream=None)";
  def(m, concat("var", kSpread),
      "The summed squared deviations over (count - ddof). `correction` is another name for `ddof`.",
      spread<var>)
      .method();
  def(m, concat("std", kSpread), "The square root of `var`.", spread<std>).method();
  def(m, "softmax(a, /, axis=None, *, precise=False, stream=None)",
      "exp(a) / sum(exp(a)) over the axes, or over every element, without overflow.\n\n"
      "Half types compute in float32 whatever `precise` says.",
      over_axes<softmax>);
}

}  // namespace mlx_like::python

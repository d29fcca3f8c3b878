#include "mlx_like/ops/reductions.h"
#include "mlx_like/base/integers.h"
#include "mlx_like/ops/statistics.h"
#include "python/src/binding/function.h"
#include "python/src/binding/support.h"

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

// NumPy's reductions call the method of their name, with `dtype` and `out`. Unless both are None,
// only NumPy can do what they ask.

nb::object reduce_in_numpy(Argument self, Argument axis, bool keepdims, Argument dtype,
                           Argument out, int ddof = 0) {
  return call_support(
      "reduce_in_numpy",
      nb::make_tuple(self.op, nb::handle(self.object), nb::handle(axis.object), keepdims,
                     nb::handle(dtype.object), nb::handle(out.object), ddof));
}

template <array (*kOp)(const array&, const Axes&, bool, StreamOrDevice)>
nb::object method(Argument self, Argument axis, bool keepdims, Argument dtype, Argument out,
                  StreamOrDevice s) {
  if (dtype.is_none() && out.is_none()) {
    return wrap(over_axes<kOp>(self.as<array>(), axis.as<std::optional<Axes>>(), keepdims, s));
  }
  return reduce_in_numpy(self, axis, keepdims, dtype, out);
}

template <array (*kOp)(const array&, const Axes&, bool, int, StreamOrDevice)>
nb::object spread_method(Argument self, Argument axis, bool keepdims, int ddof, Argument correction,
                         Argument dtype, Argument out, StreamOrDevice s) {
  if (!correction.is_none()) ddof = correction.as<int>();
  if (!dtype.is_none() || !out.is_none())
    return reduce_in_numpy(self, axis, keepdims, dtype, out, ddof);
  const auto a = self.as<array>();
  return wrap(kOp(a, axes_or_all(axis.as<std::optional<Axes>>(), a), keepdims, ddof, s));
}

}  // namespace

void bind_reductions(nb::module_& m) {
  constexpr std::string_view kSelf =
      "(self, /, axis: int | Sequence[int] | None = None, keepdims=False, ";
  constexpr std::string_view kOfNumpy = "dtype: Any = None, out: Any = None, stream=None) -> array";
  constexpr std::string_view kNumpyDoc = "\n\nWith NumPy's `dtype` or `out`, NumPy computes it.";
  const auto function = [&m](std::string_view name, std::string_view doc, auto callee) {
    return def(
        m, concat(name, "(a, /, axis=None, keepdims=False, *, stream=None)"),
        concat(doc,
               "\n\nWithout `axis` it covers every element. With `keepdims` the reduced axes "
               "stay, with extent 1."),
        callee);
  };
  const auto op = [&](std::string_view name, std::string_view doc, auto callee) {
    function(name, doc, callee).method();
  };
#define MLX_LIKE_OF_NUMPY(name, doc)     \
  function(#name, doc, over_axes<name>); \
  def(array_class(), concat(#name, kSelf, "*, ", kOfNumpy), concat(doc, kNumpyDoc), method<name>)
  MLX_LIKE_OF_NUMPY(sum, "The sum. Bool and small integers widen to 32 bits.");
  MLX_LIKE_OF_NUMPY(prod, "The product. Bool and small integers widen to 32 bits.");
  MLX_LIKE_OF_NUMPY(max, "The largest element, or NaN if there is one.");
  MLX_LIKE_OF_NUMPY(min, "The smallest element, or NaN if there is one.");
  MLX_LIKE_OF_NUMPY(all, "Whether every element is nonzero.");
  MLX_LIKE_OF_NUMPY(any, "Whether some element is nonzero.");
  MLX_LIKE_OF_NUMPY(mean, "The average. Integers give float32.");
#undef MLX_LIKE_OF_NUMPY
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

  const auto spread_op = [&](std::string_view name, std::string_view doc, auto callee,
                             auto member) {
    constexpr std::string_view kFreedom = "ddof=0, *, correction: int | None = None, ";
    def(m, concat(name, "(a, /, axis=None, keepdims=False, ", kFreedom, "stream=None)"), doc,
        callee);
    def(array_class(), concat(name, kSelf, kFreedom, kOfNumpy), concat(doc, kNumpyDoc), member);
  };
  spread_op(
      "var",
      "The summed squared deviations over (count - ddof). `correction` is another name for `ddof`.",
      spread<var>, spread_method<var>);
  spread_op("std", "The square root of `var`.", spread<std>, spread_method<std>);
  def(m, "softmax(a, /, axis=None, *, precise=False, stream=None)",
      "exp(a) / sum(exp(a)) over the axes, or over every element, without overflow.\n\n"
      "Half types compute in float32 whatever `precise` says.",
      over_axes<softmax>);
}

}  // namespace mlx_like::python

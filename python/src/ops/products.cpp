#include "mlx_like/ops/products.h"
#include "python/src/binding/function.h"

namespace mlx_like::python {
namespace {

array contract(const array& a, const array& b, Argument axes, StreamOrDevice s) {
  if (is_integer_like(axes.object)) return tensordot(a, b, axes.as<int>(), s);
  const nb::tuple lists = items_of(axes, "an int or two sequences of axes");
  if (lists.size() != 2) {
    fail("tensordot", "`axes` must hold one sequence for each array, but has ", lists.size(), ".");
  }
  return tensordot(a, b, axes.part(lists[0]).as<std::vector<int>>(),
                   axes.part(lists[1]).as<std::vector<int>>(), s);
}

}  // namespace

void bind_products(nb::module_& m) {
  def(m, "matmul(a, b, /, *, stream=None)",
      "The product of the matrices in the last two axes. The other axes broadcast.\n\n"
      "A vector acts as a row on the left and as a column on the right.",
      matmul);
  def(m, "addmm(c, a, b, /, alpha=1.0, beta=1.0, *, stream=None)",
      "alpha * (a @ b) + beta * c, where `c` broadcasts to the product's shape.", addmm);
  def(m, "inner(a, b, /, *, stream=None)", "Sums products over the last axis of each.", inner);
  def(m, "outer(a, b, /, *, stream=None)",
      "The matrix of all products of the flattened arrays' elements.", outer);
  def(m, "tensordot(a, b, /, axes: int | Sequence[int | Sequence[int]] = 2, *, stream=None)",
      "Sums products over pairs of axes: those listed, or this many last of a and first of b.",
      contract);
}

}  // namespace mlx_like::python

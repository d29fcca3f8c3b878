#include "mlx_like/ops/einsum.h"
#include "python/src/binding/function.h"

namespace mlx_like::python {
namespace {

nb::object path_of(const std::string& subscripts, Argument operands) {
  const auto [path, text] = einsum_path(subscripts, operands.as<std::vector<array>>());
  nb::list steps;
  for (const std::vector<int>& step : path)
    steps.append(shape_to_python({step.begin(), step.end()}));
  return nb::make_tuple(steps, text.c_str());
}

}  // namespace

void bind_einsum(nb::module_& m) {
  def(m, "einsum(subscripts, *operands, stream=None)",
      "Sums products over the letters that the output lacks, as in 'bij,bjk->bik'.\n\n"
      "Without '->', the output has the letters that appear once, in alphabetical order. '...'\n"
      "stands for any number of axes, and a letter repeated in one operand takes a diagonal.",
      [](const std::string& subscripts, Argument operands, StreamOrDevice s) {
        return einsum(subscripts, operands.as<std::vector<array>>(), s);
      });
  def(m, "einsum_path(subscripts, *operands) -> tuple[list[tuple[int, ...]], str]",
      "The order in which `einsum` contracts, and an account of its cost.\n\n"
      "Each step names positions in the list of operands, removes them, and appends their product.",
      path_of);
  def(m, "vecdot(a, b, /, axis=-1, *, stream=None)",
      "The sum of conj(a) * b over one axis. The other axes broadcast.", vecdot);
  def(m, "kron(a, b, *, stream=None)",
      "The Kronecker product: a copy of `b` for each element of `a`, scaled by it.", kron);
  def(m, "matrix_transpose(a, /, *, stream=None)", "Exchanges the last two axes.",
      matrix_transpose);
  def(m, "count_nonzero(a, /, axis=None, *, keepdims=False, stream=None)",
      "How many elements are not zero, as int32.",
      [](const array& a, const std::optional<std::vector<int>>& axes, bool keepdims,
         StreamOrDevice s) {
        return axes ? count_nonzero(a, *axes, keepdims, s) : count_nonzero(a, keepdims, s);
      });
}

}  // namespace mlx_like::python

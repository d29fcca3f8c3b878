#include "mlx_like/ops/linalg.h"
#include "python/src/binding/function.h"

namespace mlx_like::python {
namespace {

nb::object as_tuple(const std::vector<array>& arrays) { return nb::tuple(to_python(arrays)); }
nb::object as_tuple(const std::pair<array, array>& pair) {
  return as_tuple(std::vector{pair.first, pair.second});
}

template <auto kFunction>
nb::object several(const array& a, StreamOrDevice s) {
  return as_tuple(kFunction(a, s));
}

array any_norm(const array& a, Argument ord, const linalg::NormAxes& axes, bool keepdims,
               StreamOrDevice s) {
  if (ord.is_none()) return linalg::norm(a, axes, keepdims, s);
  if (PyUnicode_Check(ord.object)) return linalg::norm(a, ord.as<std::string>(), axes, keepdims, s);
  return linalg::norm(a, ord.as<double>(), axes, keepdims, s);
}

void bind_solvers(nb::module_& m) {
  using namespace linalg;
  def(m, "inv(a, *, stream=None)", "The inverse of each matrix, or NaN if it is singular.", inv);
  def(m, "tri_inv(a, upper=False, *, stream=None)",
      "The inverse of the lower or the upper triangle of each matrix.", tri_inv);
  def(m, "cholesky_inv(a, upper=False, *, stream=None)",
      "The inverse of the matrix whose Cholesky factor is `a`.", cholesky_inv);
  def(m, "pinv(a, *, stream=None)",
      "The Moore-Penrose inverse of each matrix.\n\n"
      "Singular values up to max(m, n) * eps times the largest count as zero.",
      pinv);
  def(m, "solve(a, b, *, stream=None)",
      "The x for which a @ x is b, or NaN if `a` is singular.\n\n"
      "`b` is one vector or has matrices, and the leading axes broadcast.",
      solve);
  def(m, "solve_triangular(a, b, *, upper=False, stream=None)",
      "`solve` with the lower or the upper triangle of `a`.", solve_triangular);
  def(m, "det(a, *, stream=None)", "The determinant of each matrix.", det);
  def(m, "slogdet(a, *, stream=None) -> tuple[array, array]",
      "The sign of each determinant, and the logarithm of its magnitude.", several<slogdet>);
}

void bind_factorisations(nb::module_& m) {
  using namespace linalg;
  def(m, "cholesky(a, upper=False, *, stream=None)",
      "The lower L for which L @ L.T is `a`, or with `upper` its transpose.\n\n"
      "Only that triangle is read. A matrix that is not positive definite gives NaN.",
      cholesky);
  def(m, "lu(a, *, stream=None) -> tuple[array, array, array]",
      "(p, L, U), for which L[p] @ U is `a`.", several<lu>);
  def(m, "lu_factor(a, *, stream=None) -> tuple[array, array]",
      "L and U in one matrix, and the row with which each row in turn was swapped.",
      several<lu_factor>);
  def(m, "qr(a, *, stream=None) -> tuple[array, array]",
      "Q, with min(m, n) orthonormal columns, and the upper triangular R.", several<qr>);
  def(m, "svd(a, compute_uv=True, *, stream=None) -> Any",
      "(U, S, Vh) with square U and Vh, or without `compute_uv` only S, which descends.",
      [](const array& a, bool compute_uv, StreamOrDevice s) {
        const std::vector<array> results = svd(a, compute_uv, s);
        return compute_uv ? as_tuple(results) : to_python(results[0]);
      });
  def(m, "eigh(a, UPLO='L', *, stream=None) -> tuple[array, array]",
      "The ascending eigenvalues, and the eigenvectors as columns, of the Hermitian matrix that "
      "has this lower ('L') or upper ('U') triangle.",
      [](const array& a, const std::string& uplo, StreamOrDevice s) {
        return as_tuple(eigh(a, uplo, s));
      });
  def(m, "eigvalsh(a, UPLO='L', *, stream=None)", "The eigenvalues that `eigh` gives.",
      [](const array& a, const std::string& uplo, StreamOrDevice s) {
        return eigvalsh(a, uplo, s);
      });
  def(m, "eig(a, *, stream=None) -> tuple[array, array]",
      "The eigenvalues, and unit eigenvectors as columns, in complex64 and in no promised order.",
      several<eig>);
  def(m, "eigvals(a, *, stream=None)", "The eigenvalues, in complex64 and in no promised order.",
      eigvals);
}

}  // namespace

void bind_linalg(nb::module_& core) {
  nb::module_ m = core.def_submodule(
      "linalg", "Linear algebra on the last two axes, in float32, float64 or complex64.");
  bind_solvers(m);
  bind_factorisations(m);
  def(m, "cross(a, b, axis=-1, *, stream=None)",
      "The cross product along an axis of extent 3. With extent 2, the third component is zero.",
      linalg::cross);
  constexpr std::string_view kNormParameters =
      "(a, /, ord: float | str | None = None, axis=None, keepdims=False, *, stream=None)";
  def(m, concat("norm", kNormParameters),
      "The norm over one axis or two; by default, the root of the sum of all squares.\n\n"
      "Over one axis, `ord` is the p of the p-norm. Over two it is 'fro', 'nuc', or picks the "
      "largest column sum (1), singular value (2) or row sum (inf), or if negative the smallest.",
      any_norm);
  def(core, concat("matrix_norm", kNormParameters), "The same as `linalg.norm`.", any_norm);
}

}  // namespace mlx_like::python

#include "mlx_like/ops/signal.h"
#include "python/src/binding/function.h"

namespace mlx_like::python {

void bind_signal(nb::module_& m) {
  def(m, "diff(a, /, n=1, axis=-1, *, stream=None)",
      "Each element less the one before it, `n` times over. Bools give whether they differ.", diff);
  def(m, "hadamard_transform(a, scale=None, *, stream=None)",
      "Multiplies the last axis by a Hadamard matrix and by `scale`, by default 1 / sqrt(extent)."
      "\n\nThe extent is 1, 12, 20 or 28 times a power of two.",
      hadamard_transform);
  def(m, "bartlett(M, *, stream=None)", "A triangular window of M points.", bartlett);
  def(m, "blackman(M, *, stream=None)", "Blackman's window of M points.", blackman);
  def(m, "hamming(M, *, stream=None)", "Hamming's window of M points.", hamming);
  def(m, "hanning(M, *, stream=None)", "Hann's window of M points.", hanning);
}

}  // namespace mlx_like::python

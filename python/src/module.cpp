#include "python/src/module.h"

#include <limits>
#include <numbers>

#include "python/src/gil.h"
#include "python/src/observing.h"
#include "python/src/support.h"

namespace mlx_like::python {

void bind_fft(nb::module_& m);
void bind_linalg(nb::module_& m);

}  // namespace mlx_like::python

NB_MODULE(core, m) {
  using namespace mlx_like::python;

  // Dtypes and devices live as long as the process, and a daemon thread may hold anything at exit.
  nb::set_leak_warnings(false);
  install_process_hooks();
  support_module();

  m.doc() = "Lazy arrays, whose ops run on any CPU or GPU stream.";
  m.attr("__version__") = MLX_LIKE_VERSION;
  m.attr("pi") = std::numbers::pi;
  m.attr("e") = std::numbers::e;
  m.attr("euler_gamma") = std::numbers::egamma;
  m.attr("inf") = std::numeric_limits<double>::infinity();
  m.attr("nan") = std::numeric_limits<double>::quiet_NaN();
  m.attr("newaxis") = nb::none();

  bind_errors(m);
  bind_dtypes(m);
  bind_streams(m);
  bind_runtime(m);
  bind_array(m);
  bind_at(m);
  bind_creation(m);
  bind_elementwise(m);
  bind_shapes(m);
  bind_reductions(m);
  bind_ordering(m);
  bind_products(m);
  bind_convolution(m);
  bind_einsum(m);
  bind_quantization(m);
  bind_fft(m);
  bind_linalg(m);
  bind_random(m);
  bind_fast(m);
  bind_custom_kernels(m);
  bind_host_call(m);
  bind_ready(m);
  bind_transforms(m);
  bind_io(m);
  bind_printing(m);
  bind_unsupported(m);
  bind_importing(m);
  bind_lending(m);
  bind_cuda(m);
  bind_distributed(m);
  bind_observing(m);
}

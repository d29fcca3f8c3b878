#include "python/src/module.h"

#include <limits>
#include <numbers>

#include "python/src/gil.h"
#include "python/src/observing.h"
#include "python/src/support.h"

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

  for (const auto bind :
       {bind_errors,   bind_dtypes,     bind_streams,     bind_runtime,        bind_array,
        bind_at,       bind_creation,   bind_elementwise, bind_shapes,         bind_reductions,
        bind_products, bind_random,     bind_fast,        bind_custom_kernels, bind_host_call,
        bind_ready,    bind_transforms, bind_io,          bind_importing,      bind_lending,
        bind_cuda,     bind_observing}) {
    bind(m);
  }
}

// mlx_like.core: its constants, and its parts in the order in which they are bound.

#include <limits>
#include <numbers>

#include "mlx_like/base/python_packages.h"
#include "python/src/binding/gil.h"
#include "python/src/binding/support.h"

namespace mlx_like::python {

// Only this file calls these. They are in no header, so that adding one recompiles nothing else.
void bind_errors(nb::module_& m);
void bind_dtypes(nb::module_& m);
void bind_streams(nb::module_& m);
void bind_memory(nb::module_& m);
void bind_runtime(nb::module_& m);
void bind_array(nb::module_& m);
void bind_at(nb::module_& m);
void bind_creation(nb::module_& m);
void bind_elementwise(nb::module_& m);
void bind_views(nb::module_& m);
void bind_joining(nb::module_& m);
void bind_indexing(nb::module_& m);
void bind_reductions(nb::module_& m);
void bind_ordering(nb::module_& m);
void bind_products(nb::module_& m);
void bind_convolution(nb::module_& m);
void bind_einsum(nb::module_& m);
void bind_signal(nb::module_& m);
void bind_quantization(nb::module_& m);
void bind_fft(nb::module_& m);
void bind_linalg(nb::module_& m);
void bind_random(nb::module_& m);
void bind_fast(nb::module_& m);
void bind_custom_kernels(nb::module_& m);
void bind_host_call(nb::module_& m);
void bind_ready(nb::module_& m);
void bind_transforms(nb::module_& m);
void bind_vmap(nb::module_& m);
void bind_compile(nb::module_& m);
void bind_custom_function(nb::module_& m);
void bind_graph_tools(nb::module_& m);
void bind_export(nb::module_& m);
void bind_commit(nb::module_& m);
void bind_io(nb::module_& m);
void bind_printing(nb::module_& m);
void bind_unsupported(nb::module_& m);
void bind_importing(nb::module_& m);
void bind_lending(nb::module_& m);
void bind_cuda(nb::module_& m);
void bind_distributed(nb::module_& m);
void bind_observing(nb::module_& m);
void bind_modules(nb::module_& m);
void install_cycle_breaker();

}  // namespace mlx_like::python

NB_MODULE(core, m) {
  using namespace mlx_like::python;

  // Dtypes and devices live as long as the process, and a daemon thread may hold anything at exit.
  nb::set_leak_warnings(false);
  install_process_hooks();
  std::vector<std::string> folders;
  for (const nb::handle folder : support_module().attr("package_folders")()) {
    folders.emplace_back(nb::cast<nb::bytes>(folder).c_str());
  }
  mlx_like::set_python_path(std::move(folders));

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
  bind_memory(m);
  bind_array(m);
  bind_at(m);
  bind_creation(m);
  bind_elementwise(m);
  bind_views(m);
  bind_joining(m);
  bind_indexing(m);
  bind_reductions(m);
  bind_ordering(m);
  bind_products(m);
  bind_convolution(m);
  bind_einsum(m);
  bind_signal(m);
  bind_quantization(m);
  bind_fft(m);
  bind_linalg(m);
  bind_random(m);
  bind_fast(m);
  bind_custom_kernels(m);
  bind_host_call(m);
  bind_ready(m);
  bind_transforms(m);
  bind_vmap(m);
  bind_compile(m);
  bind_custom_function(m);
  bind_graph_tools(m);
  bind_export(m);
  bind_commit(m);
  bind_io(m);
  bind_printing(m);
  bind_unsupported(m);
  bind_importing(m);
  bind_lending(m);
  bind_cuda(m);
  bind_distributed(m);
  bind_observing(m);
  bind_modules(m);
  install_cycle_breaker();
}

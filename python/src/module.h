// The parts of mlx_like.core, in the order in which they are bound.
#pragma once

#include <nanobind/nanobind.h>

namespace mlx_like::python {

namespace nb = nanobind;

void bind_errors(nb::module_& m);
void bind_dtypes(nb::module_& m);
void bind_streams(nb::module_& m);
void bind_runtime(nb::module_& m);
void bind_array(nb::module_& m);
void bind_at(nb::module_& m);
void bind_creation(nb::module_& m);
void bind_elementwise(nb::module_& m);
void bind_shapes(nb::module_& m);
void bind_reductions(nb::module_& m);
void bind_ordering(nb::module_& m);
void bind_products(nb::module_& m);
void bind_convolution(nb::module_& m);
void bind_einsum(nb::module_& m);
void bind_quantization(nb::module_& m);
void bind_random(nb::module_& m);
void bind_fast(nb::module_& m);
void bind_custom_kernels(nb::module_& m);
void bind_host_call(nb::module_& m);
void bind_ready(nb::module_& m);
void bind_transforms(nb::module_& m);
void bind_io(nb::module_& m);
void bind_printing(nb::module_& m);
void bind_unsupported(nb::module_& m);
void bind_importing(nb::module_& m);
void bind_lending(nb::module_& m);
void bind_cuda(nb::module_& m);
void bind_distributed(nb::module_& m);

}  // namespace mlx_like::python

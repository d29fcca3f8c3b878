// The parts of `bind_transforms`.
#pragma once

#include "python/src/module.h"

namespace mlx_like::python {

void bind_vmap(nb::module_& m);
void bind_compile(nb::module_& m);
void bind_custom_function(nb::module_& m);
void bind_graph_tools(nb::module_& m);

}  // namespace mlx_like::python

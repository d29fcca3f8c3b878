// Traces, plans and the debug mode.
#pragma once

#include <nanobind/nanobind.h>

namespace mlx_like::python {

namespace nb = nanobind;

/// In the debug mode, adds a note on the op whose work the calling thread is doing.
void note_running_site(const nb::python_error& error);

}  // namespace mlx_like::python

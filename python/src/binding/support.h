// The few parts of mlx_like.core that are written in Python, in mlx_like/_support.py.
#pragma once

#include "python/src/binding/gil.h"

namespace mlx_like::python {

/// The core imports it as it loads, so that no later call runs the import machinery.
inline nb::module_ support_module() { return nb::module_::import_("mlx_like._support"); }

inline nb::object call_support(const char* function, const nb::tuple& arguments) {
  return call_python(nb::getattr(support_module(), function), arguments);
}

}  // namespace mlx_like::python

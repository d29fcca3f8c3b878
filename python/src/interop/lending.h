// Arrays as other frameworks see them: through DLPack and the CUDA array interface. Unlike NumPy's
// views (export.h), these are of the array's own memory.
#pragma once

#include "python/src/binding/errors.h"

namespace mlx_like::python {

/// `array.__cuda_array_interface__`. Peers probe for it, so where there is none it raises
/// AttributeError.
nb::object cuda_array_interface(PyObject* self);

}  // namespace mlx_like::python

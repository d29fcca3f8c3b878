#pragma once

#include "mlx_like/base/dtype.h"
#include "python/src/binding/errors.h"

namespace mlx_like::python {

/// Each dtype has one Python object.
nb::object dtype_to_python(Dtype dtype);

}  // namespace mlx_like::python

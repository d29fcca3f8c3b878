// Arrays of other libraries, read through the buffer protocol or `__array__`.
#pragma once

#include <optional>

#include "python/src/binding/argument.h"

namespace mlx_like::python {

/// Whether it offers its elements as a buffer, through `__array__`, or as importing.h reads them.
bool is_foreign_array(nb::handle object);

/// Copies the elements. Without a dtype they keep their own, but 64-bit floats narrow to 32.
array copy_foreign_array(Argument argument, std::optional<Dtype> dtype = {});

}  // namespace mlx_like::python

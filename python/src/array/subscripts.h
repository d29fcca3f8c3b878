#pragma once

#include "mlx_like/array/array.h"
#include "python/src/binding/slots.h"

namespace mlx_like::python {

/// Subscripts, item assignment and `len` of `array`.
Slots subscript_slots();

/// `array.at`.
nb::object at_of(array value);

}  // namespace mlx_like::python

#pragma once

#include "python/src/binding/slots.h"

namespace mlx_like::python {

/// The arithmetic, bitwise, in-place and comparison operators of `array`.
Slots operator_slots();

}  // namespace mlx_like::python

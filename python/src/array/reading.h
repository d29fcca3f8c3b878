// An array's elements as Python objects and as text. Each of these waits without the GIL.
#pragma once

#include <string>

#include "python/src/binding/argument.h"

namespace mlx_like::python {

/// The only element, as a Python number.
nb::object item_of(const char* op, array value);

nb::object to_nested_lists(array value);

/// "array([1, 2], dtype=int32)". A long axis shows only its ends.
std::string to_text(array value);

}  // namespace mlx_like::python

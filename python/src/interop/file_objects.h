// Python's binary file objects as the library's readers and writers.
#pragma once

#include <functional>
#include <memory>

#include "mlx_like/io/bytes.h"
#include "python/src/binding/argument.h"

namespace mlx_like::python {

/// From the object's position to its end. It takes the GIL as it needs it.
std::shared_ptr<const Reader> reader_of(Argument file);

/// Calls `write` without the GIL. If that seeks and the object cannot, the bytes gather in memory.
void write_to(Argument file, bool seeks, const std::function<void(Writer&)>& write);

}  // namespace mlx_like::python

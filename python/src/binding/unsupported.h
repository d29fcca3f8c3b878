#pragma once

#include <string_view>

namespace mlx_like::python {

/// Raises NotImplementedError. It needs the GIL.
[[noreturn]] void fail_as_unsupported(std::string_view op, std::string_view reason);

}  // namespace mlx_like::python

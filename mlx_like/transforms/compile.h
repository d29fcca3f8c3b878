// Recording a function's graph once.
#pragma once

#include "mlx_like/transforms/function.h"

namespace mlx_like {

/// A function that records the graph of `function` once for each set of shapes and dtypes, and from
/// then on builds it without calling `function`. That cannot evaluate what depends on its inputs,
/// and the arrays that it captures are constants. Kernels are fused with or without this.
///
/// With `shapeless`, one recording serves all extents, unless one of its ops holds an extent.
Function compile(Function function, bool shapeless = false);

/// While it is disabled, a compiled function just calls the original. It starts so if the
/// environment has MLX_DISABLE_COMPILE.
void enable_compile();
void disable_compile();
bool is_compile_enabled();

}  // namespace mlx_like

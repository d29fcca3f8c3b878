#pragma once

#include "mlx_like/runtime/stream.h"

namespace mlx_like::python {

/// What `stream=None` means. The first call may look for a GPU, and does so without the GIL.
StreamOrDevice current_stream();

/// Looks for GPUs without the GIL, unless that has been done.
void find_gpus();

}  // namespace mlx_like::python

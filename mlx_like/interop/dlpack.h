// DLPack 1.x, and the struct from before it. Include DLPack's own header for their definitions.
#pragma once

#include "mlx_like/interop/exchange.h"

struct DLManagedTensor;
struct DLManagedTensorVersioned;

namespace mlx_like {

/// The array's memory, which the caller gives back by calling the deleter once, on any thread, when
/// its kernels are done with it. It waits as `lend` does.
DLManagedTensorVersioned* to_dlpack(const array& x, const ExportOptions& options = {});
DLManagedTensor* to_legacy_dlpack(const array& x, const ExportOptions& options = {});

/// An array over the tensor's memory. It takes the tensor over, also if it throws, and calls the
/// deleter on any thread. Pinned memory counts as the CPU's, and managed memory as a GPU's.
array from_dlpack(DLManagedTensorVersioned* tensor, const ImportOptions& options = {});
array from_dlpack(DLManagedTensor* tensor, const ImportOptions& options = {});

}  // namespace mlx_like

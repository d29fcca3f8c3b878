// Memory straight from the driver. The runtime pools it.
#pragma once

#include <cstddef>

#include "backend/cuda/driver/device.h"

namespace mlx_like::cuda {

/// Null if there is not enough, or if it would leave no room for kernels, graphs and libraries.
void* allocate_on_device(Gpu& gpu, size_t bytes);

/// Host memory that every GPU reaches at the same address. Null if there is not enough.
void* allocate_pinned(Gpu& gpu, size_t bytes);

/// Zeroed managed memory that stays on the host, where GPUs map it. Null if there is not enough.
/// It needs concurrent managed access, and is never freed.
void* allocate_managed_on_host(Gpu& gpu, size_t bytes);

/// Makes whole pages of the host's own memory as fast to copy as pinned ones, if the system agrees.
bool lock_pages(Gpu& gpu, void* memory, size_t bytes);

// These wait for all of the device's work. None reports a dead device, whose memory is lost.
void free_on_device(Gpu& gpu, void* memory, size_t bytes);
void unlock_pages(Gpu& gpu, void* memory);
void free_pinned(Gpu& gpu, void* memory);

}  // namespace mlx_like::cuda

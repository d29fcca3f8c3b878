#pragma once

#include <cstddef>

#include "mlx_like/runtime/backend.h"

namespace mlx_like::simulated {

size_t capacity();

/// Null if the device is full. An address on a device is not canonical, so the host faults on it.
void* allocate(Place place, size_t bytes);
void free(Place place, void* address, size_t bytes);
void poison(void* address, size_t bytes);

bool is_on(int device, const void* address);

/// Where the bytes really are. Throws unless they are this device's own, or pinned.
std::byte* resolve(int device, const void* address);

}  // namespace mlx_like::simulated

// Which devices there are.
#pragma once

#include <map>
#include <string>

#include "mlx_like/base/device.h"
#include "mlx_like/runtime/backend.h"

namespace mlx_like {

// The first question about a GPU opens the plugin: libmlx_like_cuda.so beside the core library, or
// the one that MLX_LIKE_BACKEND names. With MLX_LIKE_BACKEND=none there is no GPU.

/// One CPU, and any number of GPUs.
int device_count(Device::DeviceType type);
/// Whether there is such a device.
bool is_available(Device device);

/// Why there is no GPU; empty if there is one.
std::string gpu_unavailable_reason();

/// At least "device_name" and "total_memory". It throws if there is no such device.
Properties device_info(Device device);

/// For each library that the backends use: its version and path, or why it cannot be had.
std::map<std::string, std::string> libraries();

/// The backend that runs a device's work. It throws if there is no such device.
Backend& backend_of(Device device);

}  // namespace mlx_like

#pragma once

namespace mlx_like::simulated {

bool is_dead(int device);

/// Throws if the device has died.
void check_alive(int device);

/// Blocks while the device is paused.
void await_resumption(int device);

}  // namespace mlx_like::simulated

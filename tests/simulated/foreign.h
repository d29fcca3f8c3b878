// Lets a test play another framework. A handle may also be 0, 1 or 2, for the first GPU's default
// stream, or that of an exported stream. Any use of a destroyed handle ends the process.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

namespace mlx_like::simulated {

struct Graph;

uintptr_t create_stream(int device = 0);
/// The stream's work still runs. The next new stream may get the same handle.
void destroy_stream(uintptr_t handle);

/// Queues a function as a kernel. It reaches the device's memory through `resolve`, in memory.h.
void launch(uintptr_t handle, std::function<void()> kernel);
void synchronize_stream(uintptr_t handle);

void begin_capture(uintptr_t handle);
std::shared_ptr<const Graph> end_capture(uintptr_t handle);
void replay(const std::shared_ptr<const Graph>& graph, uintptr_t handle);

}  // namespace mlx_like::simulated

// The GPUs are *under pressure* from the time an allocation fails until no value is spilled.
// Without pressure no buffer moves, and tasks run side by side. Under it they take turns, each with
// a pager, while their work on the devices still overlaps.
#pragma once

#include <cstddef>
#include <memory>

namespace mlx_like {

class Buffer;

bool is_spilling_allowed();
bool exchange_spilling_allowed(bool allowed);

/// The lowest memory limit of any GPU, as it was when `note_memory_limits` was last called.
size_t tightest_gpu_limit();
void note_memory_limits();

/// Returns once a buffer that is no longer movable has its value in its memory, but for its
/// writer's own work. That writer has been submitted.
void bring_back(const std::shared_ptr<Buffer>& buffer);

}  // namespace mlx_like

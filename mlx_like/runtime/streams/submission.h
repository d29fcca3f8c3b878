// Queueing single tasks for a user, outside any plan.
#pragma once

#include <memory>

#include "mlx_like/runtime/streams/worker.h"

namespace mlx_like {

/// Throws if the stream is foreign and no scope keeps its handle valid. Needs the scheduling lock.
void check_usable(const Worker& worker);

/// Pushes a task. On a shared stream it also waits until the task is with the driver, and throws if
/// that failed.
FenceRef submit(std::unique_ptr<Task> task);

/// A fence after all the stream's work so far, another framework's too; null if there was none.
FenceRef fence_after_all(const Stream& stream);

}  // namespace mlx_like

// Back-pressure between streams. A value that one stream has made for another, and that nobody else
// holds, takes memory until its consumer has run. A producer that is far ahead waits for room.
#pragma once

#include "mlx_like/runtime/streams/task.h"
#include "mlx_like/runtime/tasks/storage.h"

namespace mlx_like {

/// Notes that a task will read a value. It needs the scheduling lock.
void note_handoff(const StorageRef& value, const Task& consumer);

/// Holds a task, on its stream's thread, while too much of what that stream has made is waiting
/// for consumers. It waits only for tasks that are older than this one, and not for one that is
/// held by an event, or whose stream has not moved for a second.
void await_consumers(const Task& producer);

}  // namespace mlx_like

#pragma once

#include <memory>

#include "mlx_like/runtime/streams/fence.h"

namespace mlx_like {

/// Drops another framework's object once the fences have settled, on a thread where it may block.
/// Objects are collected for a millisecond first, so that a loop which drops one on each round does
/// not wake other threads on each.
void release_when_settled(Fences fences, std::shared_ptr<const void> object);

}  // namespace mlx_like

#include "mlx_like/runtime/memory/staging.h"

#include <algorithm>
#include <cstring>

namespace mlx_like {
namespace {

constexpr size_t kChunkBytes = size_t{4} << 20;

}  // namespace

/// It returns once the copy that last used the stage is done.
Staging::Stage& Staging::next_stage() {
  Stage& stage = stages_[chunks_++ % stages_.size()];
  if (!stage.buffer) {
    stage.buffer.emplace(Place{Place::Kind::pinned}, std::min(bytes_left_, kChunkBytes));
    stage.buffer->written_by(task_);
  }
  stage.buffer->allocate(nullptr);
  if (stage.copied) stage.copied->wait();
  return stage;
}

void Staging::upload(Queue& queue, std::byte* to, const std::byte* from, size_t bytes) {
  for (size_t at = 0; at < bytes; at += kChunkBytes) {
    Stage& stage = next_stage();
    const size_t size = std::min(kChunkBytes, bytes - at);
    std::memcpy(stage.buffer->memory(), from + at, size);
    queue.copy(to + at, stage.buffer->memory(), size);
    bytes_left_ -= size;
    if (bytes_left_ > kChunkBytes) stage.copied = queue.mark();
  }
}

void Staging::download(Queue& queue, std::byte* to, const std::byte* from, size_t bytes) {
  const auto fetch = [&](size_t at) -> Stage* {
    if (at >= bytes) return nullptr;
    Stage& stage = next_stage();
    queue.copy(stage.buffer->memory(), from + at, std::min(kChunkBytes, bytes - at));
    stage.copied = queue.mark();
    return &stage;
  };
  size_t at = 0;
  for (const Stage* stage = fetch(0); stage != nullptr; at += kChunkBytes) {
    const Stage* const next = fetch(at + kChunkBytes);
    stage->copied->wait();
    std::memcpy(to + at, stage->buffer->memory(), std::min(kChunkBytes, bytes - at));
    stage = next;
  }
}

}  // namespace mlx_like

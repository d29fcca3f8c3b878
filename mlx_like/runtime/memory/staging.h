#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <optional>

#include "mlx_like/runtime/memory/buffer.h"

namespace mlx_like {

/// Copies between a GPU and pageable memory, through two pinned blocks: the host copies one chunk
/// while the GPU copies another. The calls return once they are done with the pageable memory.
class Staging {
 public:
  static constexpr size_t kManyBytes = SIZE_MAX;

  /// The task's fence must follow the copies, which total at most `bytes`.
  Staging(Task& task, size_t bytes) : task_(task), bytes_left_(bytes) {}

  void upload(Queue& queue, std::byte* to, const std::byte* from, size_t bytes);
  void download(Queue& queue, std::byte* to, const std::byte* from, size_t bytes);

 private:
  struct Stage {
    std::optional<Buffer> buffer;
    std::shared_ptr<Marker> copied;
  };

  Stage& next_stage();

  Task& task_;
  size_t bytes_left_;
  std::array<Stage, 2> stages_;
  size_t chunks_ = 0;
};

}  // namespace mlx_like

#pragma once

#include <span>
#include <vector>

#include "mlx_like/runtime/tasks/task_memory.h"

namespace mlx_like {

struct Segment;

/// Runs a segment's steps one by one, when an input has failed or they do not fit in memory
/// together. Each step takes only its own memory, and a failure reaches only what depends on it.
class Stepwise {
 public:
  Stepwise(Task& task, const Task::Run& run, const Segment& segment,
           std::span<const int64_t> params, std::span<const BufferRef> given, const char* site);

  void run();

 private:
  Buffer& buffer(uint32_t number) const;
  FailureRef attempt(size_t step);
  void launch(size_t step);
  Executable& executable_of(size_t step);
  void release_after(size_t step);

  Task& task_;
  const Task::Run& run_;
  const Segment& segment_;
  const std::span<const int64_t> params_;
  const std::span<const BufferRef> given_;
  const char* const site_;
  const TaskMemory task_memory_;
  std::vector<BufferRef> temporaries_;
  /// For each step: its buffers, and their numbers in the segment.
  std::vector<BufferUses> operands_;
  std::vector<SmallVector<uint32_t, 8>> numbers_;
  /// For each buffer.
  std::vector<size_t> last_step_;
  std::vector<std::byte*> addresses_;
};

}  // namespace mlx_like

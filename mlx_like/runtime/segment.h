#pragma once

#include <memory>
#include <vector>

#include "mlx_like/runtime/buffer.h"
#include "mlx_like/runtime/step_accesses.h"
#include "mlx_like/runtime/worker.h"

namespace mlx_like {

/// Steps that run back to back on one stream, with waits only before them and a signal only after.
///
/// Its steps number the buffers so: first those that each run is given, then the temporaries, which
/// lie in an arena that the run leases.
struct Segment {
  Worker* worker = nullptr;
  std::vector<Step> steps;
  /// For each buffer that a run is given.
  std::vector<Use> uses;
  /// For each temporary, in bytes.
  std::vector<Param> arena_offsets;
  Param arena_bytes = 0;
  /// Made by the worker's thread on the first run.
  mutable std::unique_ptr<Executable> executable;
};

/// One run of a segment.
class SegmentTask : public Task {
 public:
  SegmentTask(std::shared_ptr<const Segment> segment,
              std::shared_ptr<const std::vector<int64_t>> params);

  /// Gives the next buffer, in the order of the segment's `uses`. Needs the scheduling mutex.
  void bind(const BufferRef& buffer);

  void run(Queue& queue, uint64_t signal) override;
  void spoil(const FailureRef& failure) override;

 private:
  bool allocate_outputs();
  std::unique_ptr<Executable> prepare(std::span<const Step> steps) const;
  void launch(Queue& queue, Executable& executable, Arguments arguments, uint64_t signal);
  void run_around_failures(Queue& queue, const Arguments& arguments);

  std::shared_ptr<const Segment> segment_;
  std::shared_ptr<const std::vector<int64_t>> params_;
  SmallVector<BufferRef> buffers_;
};

}  // namespace mlx_like

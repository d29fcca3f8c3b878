// Linear attention in chunks, on tensor cores.
#pragma once

#include "backend/cuda/jit/kernel.h"
#include "backend/cuda/routines/recurrence.h"

namespace mlx_like::cuda {

/// One kernel does what needs no state, and one goes through the chunks. For the gradients that one
/// goes both ways, and a third takes each chunk on its own.
class ChunkedRecurrence {
 public:
  /// Fewer tokens go one at a time, with all of float32's precision.
  static constexpr int64_t kLeastLength = 8;

  static bool takes(const Gpu& gpu, const RoutineStep& step, const Arguments& arguments);
  static size_t scratch_bytes(const RoutineRun& routine);

  /// For a step of either routine.
  ChunkedRecurrence(Gpu& gpu, int multiprocessors, const RoutineStep& step);

  void launch(const Launch& launch, const RecurrenceRun& run) const;

 private:
  const int multiprocessors_;
  int warps_;
  /// What a block of the sweep needs, and what keeps a second one off its multiprocessor.
  uint32_t shared_bytes_, lone_bytes_;
  std::shared_ptr<Kernel> factoring_, sweep_, gradients_;
};

}  // namespace mlx_like::cuda

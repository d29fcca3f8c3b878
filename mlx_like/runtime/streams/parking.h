// A GPU task whose CPU input is not ready is *held* on the host, which is always safe. Or it is
// *parked*: launched at once, to wait on the GPU, which halves the cost of a hop. But while any
// stream is parked, loading a kernel or freeing memory blocks in every thread. So a task parks only
// on a signal that is *certain*, one that needs nothing which could be blocked in that way:
//
//  - every CPU task up to the signal is brief, has run before, and has all its memory;
//  - those tasks wait only for work that is done, or with the driver on the parking stream itself;
//  - all the unfinished work on that stream is warm kernels of ours that wait for no other GPU
//  work.
#pragma once

#include <cstdint>
#include <memory>

#include "mlx_like/runtime/streams/worker.h"

namespace mlx_like {

/// A CPU task is brief if its kernels visit at most this many points.
inline constexpr int64_t kMaxCertainPoints = int64_t{1} << 16;
/// Eight parked streams stall all the others.
inline constexpr size_t kMaxParkedStreams = 4;

class Parking {
 public:
  /// The counter that will rise to the input's ticket, if the task may park on it; else null. It is
  /// called on the task's own thread, once every other input is submitted.
  static std::shared_ptr<SharedCounter> try_park(Task& task, const Fence& input);

  /// Lets every parked stream go on, because the CPU's streams have stopped.
  static void release_all();

 private:
  static bool make_certain(Worker& cpu, uint64_t ticket, const Worker& gpu);
  static std::shared_ptr<SharedCounter> counter_of(Worker& cpu, const Worker& gpu);
};

}  // namespace mlx_like

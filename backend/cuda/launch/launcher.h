#pragma once

#include <cuda.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "mlx_like/runtime/step.h"

namespace mlx_like::cuda {

class Batches;
class Gpu;
class GreenContext;
class Replay;

/// Where a queue's kernels run.
struct Target {
  Gpu& gpu;
  /// The partition's, or else the device's.
  int multiprocessors;
  /// Null unless the queue has one of ours.
  std::shared_ptr<GreenContext> partition = nullptr;
};

/// A value that a counter must reach, with acquire order at system scope, before a step starts.
struct Wait {
  /// The host's word of an AtomicEvent. Null means no wait.
  uint64_t* counter = nullptr;
  uint64_t value = 0;
};

/// A value to store, with release order at system scope, once all of a step's work is done.
struct Signal {
  /// The device's word of an AtomicEvent, which nothing else writes. Null means no signal.
  uint64_t* counter = nullptr;
  uint64_t value = 0;
};

struct Launch {
  /// Whether an input is complete before any kernel that may overlap this one starts, as weights
  /// are. A kernel can then load it early (jit/kernel_text.h).
  bool is_settled(const Access& input) const {
    return written != nullptr && !(*written)[input.buffer];
  }

  CUstream stream;
  const Arguments& arguments;
  Signal signal = {};
  /// If set, generated kernels go here instead of to the stream.
  Replay* replay = nullptr;
  Wait wait = {};
  /// By their numbers, the buffers that the replay writes.
  const std::vector<bool>* written = nullptr;
  /// Whether the stream has only our work, so that a kernel may start before the last one ends.
  bool may_overlap = false;
};

/// Does the launch's wait, if it has one, with a kernel of one thread. That goes straight to the
/// stream, and so ahead of the launch's replay.
void park(Gpu& gpu, const Launch& launch);

/// Runs one step, many times. It is made and called on its queue's thread, where the device's
/// context is current. Any thread may destroy it, also while it is on the device, without blocking.
class Launcher {
 public:
  virtual ~Launcher() = default;

  /// Only the parameters are bound yet. Steps share the scratch, so its contents are undefined.
  virtual size_t scratch_bytes(const Arguments& /*arguments*/) { return 0; }

  /// Starts compiling, in the background, what a launch with these parameters needs.
  virtual void warm(const Arguments& /*arguments*/) {}

  /// The same, at leisure, for what other numbers of rows would need (size_watch.h).
  virtual void speculate(const Arguments& /*arguments*/) {}

  /// Whether it launches nothing but generated kernels, unless it `calls_library`.
  virtual bool can_replay() const { return false; }

  /// For one that can replay: whether some runs may go to a library, and whether this one does.
  /// Such a run is given no replay.
  virtual bool has_library_runs() const { return false; }
  virtual bool calls_library(const Arguments& /*arguments*/) const { return false; }

  /// Whether `launch` sees to the wait. Other launchers are given none.
  virtual bool can_wait() const { return false; }

  /// Whether it is one kernel of one block, which does both the wait and the signal itself.
  virtual bool is_one_block(const Arguments& /*arguments*/) const { return false; }

  /// Adds the step to the batches instead of launching it, if it can.
  virtual bool join(Batches& /*batches*/, const Arguments& /*arguments*/) { return false; }

  /// Hands the step to the driver. Returns whether its last kernel raises the signal itself.
  virtual bool launch(const Launch& launch) = 0;
};

}  // namespace mlx_like::cuda

#pragma once

#include <cuda.h>

#include <cstddef>
#include <cstdint>

#include "mlx_like/runtime/step.h"

namespace mlx_like::cuda {

/// A value to store, with release order at system scope, once all of a step's work is done.
struct Signal {
  /// The device's word of an AtomicEvent, which nothing else writes. Null means no signal.
  uint64_t* counter = nullptr;
  uint64_t value = 0;
};

class Replay;

struct Launch {
  CUstream stream;
  const Arguments& arguments;
  Signal signal;
  /// If set, generated kernels go here instead of to the stream.
  Replay* replay = nullptr;
};

/// Runs one step, many times. It is made and called on its queue's thread, where the device's
/// context is current. Any thread may destroy it, also while it is on the device, without blocking.
class Launcher {
 public:
  virtual ~Launcher() = default;

  /// Only the parameters are bound yet. Steps share the scratch, so its contents are undefined.
  virtual size_t scratch_bytes(const Arguments& /*arguments*/) { return 0; }

  /// Starts compiling, in the background, what a launch with these parameters needs.
  virtual void warm(const Arguments& /*arguments*/) {}

  /// Whether it launches nothing but generated kernels.
  virtual bool can_replay() const { return false; }

  /// Hands the step to the driver. Returns whether its last kernel raises the signal itself.
  virtual bool launch(const Launch& launch) = 0;
};

}  // namespace mlx_like::cuda

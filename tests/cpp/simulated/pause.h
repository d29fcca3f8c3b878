#pragma once

#include "tests/simulated/controls.h"

namespace mlx_like::testing {

/// Stops a simulated device until it is resumed, or until the test ends in any way.
class Pause {
 public:
  explicit Pause(int device) : device_(device) { simulated::set_paused(device, true); }
  ~Pause() { resume(); }
  Pause(const Pause&) = delete;
  Pause& operator=(const Pause&) = delete;

  void resume() const { simulated::set_paused(device_, false); }

 private:
  int device_;
};

}  // namespace mlx_like::testing

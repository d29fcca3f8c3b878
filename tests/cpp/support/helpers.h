#pragma once

#include <limits>
#include <string>
#include <vector>

#include "mlx_like/mlx_like.h"
#include "mlx_like/runtime/counters.h"
#include "mlx_like/runtime/devices.h"
#include "mlx_like/runtime/event.h"

namespace mlx_like::testing {

using Floats = std::vector<float>;

inline Floats floats(const array& x) { return astype(x, float32, Device::cpu).to_vector<float>(); }

/// 0, 1, 2 … in this shape, already computed on the device.
inline array counting(const Shape& shape, StreamOrDevice s = {}) {
  array x = reshape(arange(static_cast<double>(element_count(shape)), float32, s), shape, s);
  x.eval();
  return x;
}

/// The CPU, and every GPU.
inline std::vector<Device> all_devices() {
  std::vector<Device> devices{Device::cpu};
  for (int i = 0; i < device_count(Device::gpu); ++i) devices.emplace_back(Device::gpu, i);
  return devices;
}

/// Holds a stream until it is opened, or until the test ends in any way.
class Gate {
 public:
  explicit Gate(StreamOrDevice s) { event_.wait(1, s); }
  ~Gate() { open(); }
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;

  void open() const { event_.signal(1); }

 private:
  Event event_;
};

/// How far each counter has risen since this was made.
class Counted {
 public:
  uint64_t operator[](const std::string& name) const {
    return counters().at(name) - start_.at(name);
  }

 private:
  std::map<std::string, uint64_t> start_ = counters();
};

/// The kernels that evaluating these arrays runs.
template <class... Arrays>
uint64_t kernels_of(const Arrays&... outputs) {
  const Counted counted;
  eval(outputs...);
  return counted["kernels"];
}

}  // namespace mlx_like::testing

#pragma once

#include <chrono>
#include <functional>
#include <limits>
#include <string>
#include <thread>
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
  Gate() = default;
  explicit Gate(StreamOrDevice s) { event_.wait(1, s); }
  ~Gate() { open(); }
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;

  void open() const { event_.signal(1); }
  const Event& event() const { return event_; }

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

/// Waits for something that no event announces, such as the end of a thread. False if it never
/// comes.
inline bool eventually(const std::function<bool()>& condition) {
  for (int i = 0; i < 10'000 && !condition(); ++i) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return condition();
}

/// The message of what the function throws, or nothing.
inline std::string error_of(const std::function<void()>& function) {
  try {
    function();
    return {};
  } catch (const std::exception& error) {
    return error.what();
  }
}

/// Blocks until the stream's thread has given its work to the device.
inline void await_submission(const Stream& stream) {
  const Event submitted;
  enqueue(stream, [submitted](Queue&) { submitted.signal(); });
  submitted.synchronize();
}

/// Ones, from a kernel that this process has never run.
inline array from_a_new_kernel(const Shape& shape, StreamOrDevice s) {
  static int number = 0;
  array x = ones(shape, int16, s);
  for (int bits = ++number; bits != 0; bits /= 2) x = bits % 2 == 0 ? abs(x, s) : square(x, s);
  return x;
}

/// Does, on a stream of its own, the two things that block while any stream is parked.
inline bool loads_and_frees() {
  const Stream stream = new_stream(default_device());
  const bool is_right = from_a_new_kernel({1 << 20}, stream).data<int16_t>()[7] == 1;
  clear_cache();
  return is_right;
}

}  // namespace mlx_like::testing

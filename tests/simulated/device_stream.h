#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string_view>
#include <vector>

#include "mlx_like/runtime/host/wait.h"

namespace mlx_like::simulated {

/// Ends the process with a message. A real driver would crash, or spoil a capture; an exception
/// could be swallowed.
[[noreturn]] void report_misuse(std::string_view what);

using Work = std::function<void()>;

struct Graph {
  std::vector<std::shared_ptr<const void>> kept;
  std::vector<Work> nodes;
};

/// What a stream's handle names: a thread that does work in order. Any thread may use it. If the
/// work throws, the device dies.
class DeviceStream {
 public:
  explicit DeviceStream(int device) : device_(device) {}

  /// A new stream's handle. Like a real one, it may be that of a stream that was destroyed.
  static uintptr_t create(int device);
  /// The stream's thread ends once its work is done.
  static void destroy(uintptr_t handle);
  /// Handles 0, 1 and 2 name the default stream of this device.
  static std::shared_ptr<DeviceStream> find(uintptr_t handle, int device = 0);

  int device() const { return device_; }

  /// Queues the work, or adds it to the graph that is being captured.
  void push(Work work);

  /// The point after the work so far.
  uint64_t position();
  /// These two throw if the device has died.
  bool has_passed(uint64_t position) const;
  void await(uint64_t position) const;

  void begin_capture();
  std::shared_ptr<const Graph> end_capture();
  bool is_capturing();
  void keep_for_capture(std::shared_ptr<const void> object);

 private:
  static std::shared_ptr<DeviceStream> start(int device);

  Work pop();
  void drain();

  const int device_;
  HostCounter finished_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<Work> queued_;
  uint64_t pushed_ = 0;
  bool destroyed_ = false;
  std::shared_ptr<Graph> capture_;
};

}  // namespace mlx_like::simulated

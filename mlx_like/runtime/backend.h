// The contract between the runtime and a backend. The runtime decides what runs when, and in which
// memory; a backend only runs steps and moves bytes. Failures are exceptions, DeviceError mostly.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <variant>

#include "mlx_like/runtime/step.h"

namespace mlx_like {

/// Rises with every change to this header, step.h, program.h or the elementwise table.
inline constexpr int kBackendInterfaceVersion = 1;

/// One memory.
struct Place {
  enum class Kind : uint8_t {
    host,    ///< only the CPU reaches it
    pinned,  ///< on the host, and every GPU reaches it at the same address
    device,  ///< only GPU number `device` reaches it
  };
  Kind kind = Kind::host;
  int device = 0;

  bool operator==(const Place&) const = default;
};

/// A point in a queue. Any thread may use it. Both calls throw if the device has died.
class Marker {
 public:
  virtual ~Marker() = default;
  virtual bool completed() const = 0;
  /// Sleeps until the queue has passed the point.
  virtual void wait() const = 0;
};

/// Steps, ready to run many times. One thread at a time uses it, always with the same queue. Any
/// thread may destroy it, also while its last run is on the device, and that must not block.
class Executable {
 public:
  virtual ~Executable() = default;
  /// The scratch that a run needs. Only the parameters are bound yet.
  virtual size_t scratch_bytes(const Arguments& arguments) = 0;
};

/// Work that a device does in order. The CPU does it within the call; a GPU, some time after.
/// Only the stream's own thread calls these, but for `reached`, and they may block that thread.
class Queue {
 public:
  virtual ~Queue() = default;

  /// Runs the steps, compiling what is missing. `arguments` need not outlive the call. Unless
  /// `signal` is zero it then acts as `signal`, which the last kernel may do itself.
  virtual void run(Executable& executable, const Arguments& arguments, uint64_t signal) = 0;

  /// Copies between this device's memory and pinned memory, in either direction.
  virtual void copy(void* to, const void* from, size_t bytes) = 0;

  /// Raises the queue's counter once the earlier work is done and visible to the host.
  virtual void signal(uint64_t value) = 0;

  /// The counter. It is a plain load: any thread may spin on it.
  virtual uint64_t reached() const = 0;

  /// The point after the work so far.
  virtual std::shared_ptr<Marker> mark() = 0;

  /// Makes later work wait, on the device, for a marker of any queue of this backend.
  virtual void wait(const Marker& marker) = 0;

  /// For CUDA, the cudaStream_t.
  virtual void* native_handle() { return nullptr; }
};

using Properties = std::map<std::string, std::variant<std::string, int64_t>>;

/// Any thread may call a backend. It lives until the process ends and is never destroyed.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string name() const = 0;

  /// At least one. Neither this nor the next two start a device.
  virtual int device_count() const = 0;
  /// At least "device_name" and "total_memory".
  virtual Properties device_info(int device) const = 0;
  /// For each library that the backend uses: its version and path, or why it cannot be had.
  virtual std::map<std::string, std::string> libraries() const = 0;

  /// Memory straight from the system or driver, aligned to kBufferAlignment; null if there is not
  /// enough. The runtime pools it. The CPU backend serves the host, and the plugin the rest.
  virtual void* allocate(Place place, size_t bytes) = 0;
  virtual void free(Place place, void* memory, size_t bytes) = 0;
  /// Tells that these pooled bytes have no user left, so that a test backend can poison them.
  virtual void released(Place /*place*/, void* /*memory*/, size_t /*bytes*/) {}

  virtual std::unique_ptr<Queue> make_queue(int device) = 0;

  /// Called on the stream's thread. The steps outlive the executable, but not the work it queued.
  virtual std::unique_ptr<Executable> prepare(int device, std::span<const Step> steps) = 0;
};

/// Always present: backend/cpu is linked into the core library.
Backend& cpu_backend();

}  // namespace mlx_like

// The two functions that a plugin exports.
extern "C" {
/// Returns the kBackendInterfaceVersion that the plugin was built with.
[[gnu::visibility("default")]] int mlx_like_interface_version();
/// Returns the backend, or throws an error that says why there is no usable device.
[[gnu::visibility("default")]] mlx_like::Backend* mlx_like_open_backend();
}

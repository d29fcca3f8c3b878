#pragma once

#include <functional>
#include <optional>
#include <string>

#include "mlx_like/base/device.h"

namespace mlx_like {

class Queue;

/// A queue of work on one device, first in, first out. Any thread may use any stream.
struct Stream {
  int index = -1;
  Device device = Device::cpu;

  bool operator==(const Stream&) const = default;
};

/// "Stream(Device(gpu, 0), 3)".
std::string to_string(Stream stream);

Stream new_stream(Device device);

/// The first GPU if there is one, else the CPU, until it is set.
Device default_device();
/// Holds for every thread, except while one is inside a StreamContext.
void set_default_device(Device device);

/// Each thread has its own default stream on each device.
Stream default_stream(Device device);
void set_default_stream(Stream stream);

/// The last argument of every op: a stream, a device's default stream, or the default device's.
class StreamOrDevice {
 public:
  StreamOrDevice() = default;
  StreamOrDevice(Stream stream) : stream_(stream), given_(Given::stream) {}
  StreamOrDevice(Device device) : stream_{-1, device}, given_(Given::device) {}
  StreamOrDevice(Device::DeviceType type) : StreamOrDevice(Device(type)) {}

  friend Stream to_stream(StreamOrDevice s);

 private:
  enum class Given : uint8_t { nothing, device, stream };
  Stream stream_;
  Given given_ = Given::nothing;
};

Stream to_stream(StreamOrDevice s);

/// Makes a stream and its device the calling thread's defaults until the scope ends.
class StreamContext {
 public:
  explicit StreamContext(StreamOrDevice s);
  ~StreamContext();
  StreamContext(const StreamContext&) = delete;
  StreamContext& operator=(const StreamContext&) = delete;

 private:
  std::optional<Device> outer_device_;
  Stream outer_stream_;
};

/// Waits for the work queued on the stream so far. Throws a failure in it that nobody has read.
void synchronize(StreamOrDevice s = {});

/// Queues a function for the stream's thread, and returns. Later work on the stream is held on the
/// host until it has run. On a GPU stream the earlier work is then with the driver, not yet done.
void enqueue(Stream stream, std::function<void(Queue&)> work);

/// Lets the running work finish and drops the rest; any later wait throws. This happens by itself
/// at exit, and an embedder that tears down libraries earlier than that calls it first.
void shut_down();

}  // namespace mlx_like

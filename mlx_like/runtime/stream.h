// Streams, and each thread's defaults.
#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "mlx_like/base/device.h"

namespace mlx_like {

class Queue;
struct QueueOptions;

/// What the handles of one stream share.
struct StreamState {
  std::atomic<uint32_t> handles = 0;
  int index = -1;
  Device device = Device::cpu;
  /// Another framework owns its queue.
  bool is_foreign = false;
};

/// A queue of work on one device, first in, first out. Any thread may use any stream. When its last
/// handle is gone, and its work is done, it gives back its thread and whatever it has of a driver.
class Stream {
 public:
  /// No stream.
  Stream() = default;
  /// For the runtime. Programs call `new_stream`.
  explicit Stream(StreamState& state) : index(state.index), device(state.device), state_(&state) {
    state.handles.fetch_add(1, std::memory_order_relaxed);
  }
  Stream(const Stream& other) : index(other.index), device(other.device), state_(other.state_) {
    if (state_ != nullptr) state_->handles.fetch_add(1, std::memory_order_relaxed);
  }
  Stream(Stream&& other) noexcept
      : index(other.index), device(other.device), state_(std::exchange(other.state_, nullptr)) {}
  Stream& operator=(Stream other) noexcept {
    index = other.index;
    device = other.device;
    std::swap(state_, other.state_);
    return *this;
  }
  ~Stream() {
    if (state_ != nullptr && state_->handles.fetch_sub(1, std::memory_order_acq_rel) == 1) {
      close(*state_);
    }
  }

  /// Whether both are handles of one stream.
  bool operator==(const Stream& other) const { return state_ == other.state_; }
  /// Null if this is no stream.
  StreamState* state() const { return state_; }

  /// No two streams of a process have the same.
  int index = -1;
  Device device = Device::cpu;

 private:
  static void close(StreamState& state);

  StreamState* state_ = nullptr;
};

/// "Stream(Device(gpu, 0), 3)".
std::string to_string(const Stream& stream);

/// On a GPU, a stream with a lower `priority` gets free multiprocessors first, as in CUDA.
Stream new_stream(Device device, int priority = 0);
Stream new_stream(Device device, QueueOptions options);

/// The first GPU if there is one, else the CPU, until it is set.
Device default_device();
/// Holds for every thread, except while one is inside a StreamContext.
void set_default_device(Device device);

/// Each thread has its own default stream on each device.
Stream default_stream(Device device);
void set_default_stream(const Stream& stream);

/// The last argument of every op: a stream, a device's default stream, or the default device's.
/// Like a string_view, it does not keep alive what it was made from.
class StreamOrDevice {
 public:
  /// The default stream, or the given one, or the default stream of the given device.
  StreamOrDevice() = default;
  StreamOrDevice(const Stream& stream) : state_(stream.state()), given_(Given::stream) {}
  StreamOrDevice(Device device) : index_(device.index), type_(device.type), given_(Given::device) {}
  StreamOrDevice(Device::DeviceType type) : StreamOrDevice(Device(type)) {}

  /// False if it stands for the default stream of the default device.
  bool is_given() const { return given_ != Given::nothing; }

  friend Stream to_stream(StreamOrDevice s);

 private:
  enum class Given : uint8_t { nothing, device, stream };
  StreamState* state_ = nullptr;
  int index_ = 0;
  Device::DeviceType type_ = Device::cpu;
  Given given_ = Given::nothing;
};

/// The stream that `s` stands for in the calling thread, now.
Stream to_stream(StreamOrDevice s);

/// Makes a stream and its device the calling thread's defaults until the scope ends.
class StreamContext {
 public:
  /// A device stands for its default stream.
  explicit StreamContext(StreamOrDevice s);
  ~StreamContext();
  StreamContext(const StreamContext&) = delete;
  StreamContext& operator=(const StreamContext&) = delete;

 private:
  std::optional<Device> outer_device_;
  Device device_ = Device::cpu;
  Stream outer_stream_;
};

/// Waits for the work queued on the stream so far. Throws a failure in it that nobody has read.
void synchronize(StreamOrDevice s = {});

/// Queues a function for the stream's thread, and returns. Later work on the stream is held on the
/// host until it has run. On a GPU stream the earlier work is then with the driver, not yet done.
void enqueue(const Stream& stream, std::function<void(Queue&)> work);

/// Says in words what each stream is doing, or waiting for.
std::string stream_report();

/// Lets the running work finish and drops the rest; any later wait throws. This happens by itself
/// at exit, and an embedder that tears down libraries earlier than that calls it first.
void shut_down();

}  // namespace mlx_like

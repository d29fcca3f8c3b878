#include "mlx_like/runtime/stream.h"

#include <atomic>
#include <vector>

#include "mlx_like/base/error.h"
#include "mlx_like/runtime/devices.h"
#include "mlx_like/runtime/streams/submission.h"
#include "mlx_like/runtime/thread_streams.h"

namespace mlx_like {
namespace {

struct ThreadDefaults {
  std::optional<Device> device;
  /// At most one for each device.
  SmallVector<Stream> streams;

  Stream* find(Device wanted) {
    for (Stream& stream : streams) {
      if (stream.device == wanted) return &stream;
    }
    return nullptr;
  }

  const Stream& stream_on(Device wanted) {
    if (const Stream* stream = find(wanted)) return *stream;
    streams.push_back(new_stream(wanted));
    return streams.back();
  }

  /// Returns the device's earlier default. Either may be no stream.
  Stream replace(Device of, const Stream& stream) {
    Stream earlier;
    if (Stream* current = find(of)) {
      earlier = std::move(*current);
      streams.erase(current);
    }
    if (stream.state() != nullptr) streams.push_back(stream);
    return earlier;
  }
};

thread_local ThreadDefaults thread_defaults;

/// What a ThreadLocalStream stands for in one thread.
struct LocalStream {
  int index;
  std::weak_ptr<const void> identity;
  Stream stream;
};

thread_local std::vector<LocalStream> local_streams;

/// The process's default: a GPU's index, or one of these.
constexpr int kCpu = -1;
constexpr int kUndecided = -2;
std::atomic<int> default_gpu = kUndecided;

Device process_default_device() {
  int gpu = default_gpu.load(std::memory_order_relaxed);
  if (gpu == kUndecided) {
    default_gpu.compare_exchange_strong(gpu, is_available(Device::gpu) ? 0 : kCpu);
    gpu = default_gpu;
  }
  return gpu == kCpu ? Device(Device::cpu) : Device(Device::gpu, gpu);
}

}  // namespace

void Stream::close(StreamState& state) { static_cast<Worker&>(state).close(); }

std::string to_string(const Stream& stream) {
  return concat("Stream(", stream.device, ", ", stream.index, ")");
}

Stream new_stream(Device device, int priority) {
  return new_stream(device, QueueOptions{priority, nullptr, std::nullopt});
}

Stream new_stream(Device device, QueueOptions options) {
  return Worker::create(device, std::move(options));
}

Device default_device() {
  return thread_defaults.device ? *thread_defaults.device : process_default_device();
}

void set_default_device(Device device) {
  backend_of(device);
  if (thread_defaults.device) {
    thread_defaults.device = device;
  } else {
    default_gpu = device.type == Device::gpu ? device.index : kCpu;
  }
}

Stream default_stream(Device device) { return thread_defaults.stream_on(device); }

void set_default_stream(const Stream& stream) {
  Worker::of(stream);
  thread_defaults.replace(stream.device, stream);
}

Stream to_stream(StreamOrDevice s) {
  using Given = StreamOrDevice::Given;
  if (s.given_ == Given::stream) {
    if (s.state_ == nullptr) fail("stream", "The stream does not exist. Use new_stream.");
    return Stream(*s.state_);
  }
  ThreadDefaults& defaults = thread_defaults;
  if (s.given_ == Given::device) return defaults.stream_on({s.type_, s.index_});
  return defaults.stream_on(defaults.device ? *defaults.device : process_default_device());
}

Stream ThreadLocalStream::stream() const {
  for (const LocalStream& local : local_streams) {
    if (local.index == index) return local.stream;
  }
  std::erase_if(local_streams, [](const LocalStream& local) { return local.identity.expired(); });
  local_streams.push_back({index, identity_, new_stream(device)});
  return local_streams.back().stream;
}

std::string to_string(const ThreadLocalStream& stream) {
  return concat("ThreadLocalStream(", stream.device, ", ", stream.index, ")");
}

ThreadLocalStream new_thread_local_stream(Device device) {
  static std::atomic<int> next_index = 0;
  backend_of(device);
  return {next_index++, device};
}

void clear_streams() {
  local_streams.clear();
  if (!thread_defaults.device) thread_defaults.streams = {};
}

StreamContext::StreamContext(StreamOrDevice s) : outer_device_(thread_defaults.device) {
  const Stream stream = to_stream(s);
  device_ = stream.device;
  outer_stream_ = thread_defaults.replace(device_, stream);
  thread_defaults.device = device_;
}

StreamContext::~StreamContext() {
  thread_defaults.replace(device_, outer_stream_);
  thread_defaults.device = outer_device_;
}

void synchronize(StreamOrDevice s) {
  const Stream stream = to_stream(s);
  if (const FenceRef last = fence_after_all(stream)) last->wait();
  Worker::of(stream).unread_failures().raise_first();
}

void enqueue(const Stream& stream, std::function<void(Queue&)> work) {
  submit(std::make_unique<FunctionTask>(Worker::of(stream), std::move(work)));
}

}  // namespace mlx_like

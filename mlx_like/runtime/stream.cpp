#include "mlx_like/runtime/stream.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <vector>

#include "mlx_like/base/error.h"
#include "mlx_like/runtime/devices.h"
#include "mlx_like/runtime/worker.h"

namespace mlx_like {
namespace {

/// Default streams whose threads have ended, so that short-lived threads do not pile up streams.
class SpareStreams {
 public:
  Stream take(Device device) {
    {
      const std::lock_guard lock(mutex_);
      const auto idle = std::find_if(streams_.begin(), streams_.end(), [device](Stream stream) {
        const FenceRef last = Worker::of(stream).last_fence();
        return stream.device == device && (!last || last->done());
      });
      if (idle != streams_.end()) {
        const Stream stream = *idle;
        streams_.erase(idle);
        return stream;
      }
    }
    return new_stream(device);
  }

  void add(Stream stream) {
    const std::lock_guard lock(mutex_);
    streams_.push_back(stream);
  }

 private:
  std::mutex mutex_;
  std::vector<Stream> streams_;
};

SpareStreams& spare_streams() {
  static auto* const instance = new SpareStreams;
  return *instance;
}

struct ThreadDefaults {
  std::optional<Device> device;
  SmallVector<Stream> streams;
  SmallVector<Stream> borrowed;

  ~ThreadDefaults() {
    for (const Stream stream : borrowed) spare_streams().add(stream);
  }

  Stream* find(Device wanted) {
    for (Stream& stream : streams) {
      if (stream.device == wanted) return &stream;
    }
    return nullptr;
  }

  Stream stream_on(Device wanted) {
    if (const Stream* stream = find(wanted)) return *stream;
    borrowed.push_back(spare_streams().take(wanted));
    streams.push_back(borrowed.back());
    return streams.back();
  }
};

thread_local ThreadDefaults thread_defaults;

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

class FunctionTask : public Task {
 public:
  FunctionTask(Worker& worker, std::function<void(Queue&)> work)
      : Task(worker), work_(std::move(work)) {}

  void run(Queue& queue, uint64_t signal) override {
    work_(queue);
    queue.signal(signal);
  }

 private:
  std::function<void(Queue&)> work_;
};

}  // namespace

std::string to_string(Stream stream) {
  return concat("Stream(", stream.device, ", ", stream.index, ")");
}

Stream new_stream(Device device) { return Worker::create(device, Worker::Kind::user).stream(); }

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

void set_default_stream(Stream stream) {
  Worker::of(stream);
  if (Stream* current = thread_defaults.find(stream.device)) {
    *current = stream;
  } else {
    thread_defaults.streams.push_back(stream);
  }
}

Stream to_stream(StreamOrDevice s) {
  using Given = StreamOrDevice::Given;
  if (s.given_ == Given::stream) return s.stream_;
  ThreadDefaults& defaults = thread_defaults;
  if (s.given_ == Given::device) return defaults.stream_on(s.stream_.device);
  return defaults.stream_on(defaults.device ? *defaults.device : process_default_device());
}

StreamContext::StreamContext(StreamOrDevice s) : outer_device_(thread_defaults.device) {
  const Stream stream = to_stream(s);
  outer_stream_ = default_stream(stream.device);
  set_default_stream(stream);
  thread_defaults.device = stream.device;
}

StreamContext::~StreamContext() {
  if (Stream* current = thread_defaults.find(outer_stream_.device)) *current = outer_stream_;
  thread_defaults.device = outer_device_;
}

void synchronize(StreamOrDevice s) {
  Worker& worker = Worker::of(to_stream(s));
  if (const FenceRef last = worker.last_fence()) last->wait();
  worker.unread_failures().raise_first();
}

void enqueue(Stream stream, std::function<void(Queue&)> work) {
  Worker& worker = Worker::of(stream);
  const std::lock_guard lock(scheduling_mutex());
  worker.push(std::make_unique<FunctionTask>(worker, std::move(work)));
}

}  // namespace mlx_like

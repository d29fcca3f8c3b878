#include "tests/simulated/queue.h"

#include <atomic>
#include <cstring>

#include "mlx_like/base/error.h"
#include "tests/simulated/device.h"
#include "tests/simulated/device_stream.h"
#include "tests/simulated/executable.h"
#include "tests/simulated/locked_pages.h"
#include "tests/simulated/memory.h"
#include "tests/simulated/parking.h"

namespace mlx_like::simulated {
namespace {

struct SimulatedCounter : SharedCounter {
  void raise(uint64_t value) override { counter->raise(value); }

  std::shared_ptr<HostCounter> counter = std::make_shared<HostCounter>();
};

struct SimulatedMarker : Marker {
  explicit SimulatedMarker(std::shared_ptr<DeviceStream> marked)
      : stream(std::move(marked)), position(stream->position()) {}

  bool completed() const override { return stream->has_passed(position); }
  void wait() const override { stream->await(position); }

  std::shared_ptr<DeviceStream> stream;
  uint64_t position;
};

struct SimulatedTimestamp : Timestamp {
  std::optional<Clock::time_point> time() const override {
    return is_set ? std::optional(moment) : std::nullopt;
  }

  Clock::time_point moment;
  std::atomic<bool> is_set = false;
};

class SimulatedQueue : public Queue {
 public:
  SimulatedQueue(int device, std::optional<uintptr_t> foreign_handle)
      : device_(device),
        is_foreign_(foreign_handle.has_value()),
        handle_(foreign_handle ? *foreign_handle : DeviceStream::create(device)) {
    if (!is_foreign_) stream_ = DeviceStream::find(handle_);
  }

  void run(Executable& executable, const Arguments& arguments, const Sync& sync) override {
    Work work = static_cast<SimulatedExecutable&>(executable).bind(device_, arguments);
    std::shared_ptr<HostCounter> counter;
    if (sync.wait != nullptr) counter = static_cast<const SimulatedCounter*>(sync.wait)->counter;
    lingering_.push_back({std::move(work), std::move(counter), sync});
    if (!sync.may_linger) flush();
  }

  void flush() override {
    for (auto& [work, counter, sync] : std::exchange(lingering_, {})) {
      if (counter) park_on(counter, sync.wait_value);
      stream().push(std::move(work));
      if (sync.signal != 0) signal(sync.signal);
    }
  }

  void copy(void* to, const void* from, size_t bytes) override {
    const bool uploads = is_on(device_, to);
    std::shared_ptr<const void> locked = use_locked_pages(uploads ? from : to, bytes);
    if (uploads || !locked) to = resolve(device_, to);
    if (!uploads || !locked) from = resolve(device_, from);
    stream().push([to, from, bytes, locked = std::move(locked)] { std::memcpy(to, from, bytes); });
  }

  void copy_from_peer(void* to, const void* from, int peer, size_t bytes) override {
    if (peer == device_ || !is_on(device_, to) || !is_on(peer, from)) {
      report_misuse("A peer copy was given memory that is not of its two devices.");
    }
    check_alive(peer);
    uncaptured("given a peer copy")
        .push([to = resolve(device_, to), from = resolve(peer, from), bytes] {
          std::memcpy(to, from, bytes);
        });
  }

  void signal(uint64_t value) override {
    uncaptured("signalled").push([counter = counter_, value] {
      counter->store(value, std::memory_order_release);
    });
  }

  uint64_t reached() const override { return counter_->load(std::memory_order_acquire); }

  std::shared_ptr<Marker> mark() override {
    uncaptured("marked");
    return std::make_shared<SimulatedMarker>(stream_);
  }

  void wait(const Marker& marker) override {
    uncaptured("made to wait").push([point = static_cast<const SimulatedMarker&>(marker)] {
      point.wait();
    });
  }

  void close() override {
    if (!is_foreign_) DeviceStream::destroy(handle_);
    is_closed_ = true;
  }

  void* native_handle() override {
    return reinterpret_cast<void*>(handle_);  // NOLINT(performance-no-int-to-ptr)
  }

  std::shared_ptr<Timestamp> timestamp() override {
    auto stamp = std::make_shared<SimulatedTimestamp>();
    uncaptured("timed").push([stamp] {
      stamp->moment = Clock::now();
      stamp->is_set = true;
    });
    return stamp;
  }

  bool enter() override {
    if (is_entered_) report_misuse("A queue was entered twice.");
    const std::shared_ptr<DeviceStream> named = DeviceStream::find(handle_, device_);
    if (named->device() != device_) {
      fail<DeviceError>("simulated", "The stream is not one of GPU ", device_, ".");
    }
    if (stream_ && stream_ != named) {
      // The handle names a new stream. A capture cannot wait for the old one, so the host does.
      const SimulatedMarker end(stream_);
      if (named->is_capturing()) {
        end.wait();
      } else {
        named->push([end] { end.wait(); });
      }
    }
    stream_ = named;
    is_entered_ = true;
    return stream_->is_capturing();
  }

  void leave() override { is_entered_ = false; }

  void keep_for_capture(const std::shared_ptr<const void>& object) override {
    stream().keep_for_capture(object);
  }

  void wait_for_word(const uint64_t* word, uint64_t value) override { park_on(word, value); }
  void wait_for_flag(const uint32_t* flag, uint32_t value) override { park_on(flag, value); }

 private:
  struct Run {
    Work work;
    std::shared_ptr<HostCounter> counter;
    Sync sync;
  };

  DeviceStream& stream() {
    if (!lingering_.empty()) flush();
    if (is_closed_) report_misuse("A queue was used after it was closed.");
    if (is_foreign_ && !is_entered_) report_misuse("A foreign stream was used without `enter`.");
    return *stream_;
  }

  DeviceStream& uncaptured(std::string_view use) {
    if (stream().is_capturing()) report_misuse(concat("A capturing stream was ", use, "."));
    return *stream_;
  }

  void park_on(const std::shared_ptr<HostCounter>& counter, uint64_t value) {
    const auto is_released = [counter, value] { return counter->value() >= value; };
    auto park = std::make_shared<Park>(stream(), is_released);
    uncaptured("parked").push([park = std::move(park), counter, value, device = device_] {
      using namespace std::chrono_literals;
      while (!counter->wait(value, Clock::now() + 20ms)) check_alive(device);
    });
  }

  template <class Word>
  void park_on(const Word* address, Word value) {
    const auto* word = reinterpret_cast<const Word*>(resolve(device_, address));
    const auto is_released = [word, value, device = device_] {
      return is_dead(device) || __atomic_load_n(word, __ATOMIC_ACQUIRE) >= value;
    };
    auto park = stream().is_capturing() ? nullptr : std::make_shared<Park>(stream(), is_released);
    stream().push([park = std::move(park), is_released] { poll_until(is_released); });
  }

  const int device_;
  const bool is_foreign_;
  const uintptr_t handle_;
  std::shared_ptr<DeviceStream> stream_;
  const std::shared_ptr<std::atomic<uint64_t>> counter_ = std::make_shared<std::atomic<uint64_t>>();
  bool is_entered_ = false;
  std::vector<Run> lingering_;
  bool is_closed_ = false;
};

}  // namespace

std::unique_ptr<Queue> make_queue(int device, const QueueOptions& options) {
  return std::make_unique<SimulatedQueue>(device, options.foreign_handle);
}

std::shared_ptr<SharedCounter> make_counter() { return std::make_shared<SimulatedCounter>(); }

}  // namespace mlx_like::simulated

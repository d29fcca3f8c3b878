#include "tests/simulated/device_stream.h"

#include <pthread.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <random>
#include <thread>
#include <utility>

#include "mlx_like/base/error.h"
#include "tests/simulated/controls.h"
#include "tests/simulated/device.h"
#include "tests/simulated/parking.h"

namespace mlx_like::simulated {
namespace {

using namespace std::chrono_literals;

constexpr uintptr_t kLastDefaultHandle = 2;
constexpr uintptr_t kFirstHandle = 0x51000000;

std::atomic<unsigned> next_seed = 1;

struct Handles {
  std::mutex mutex;
  std::map<uintptr_t, std::shared_ptr<DeviceStream>> streams;
  std::array<std::shared_ptr<DeviceStream>, kDeviceCount> defaults;
};

Handles& handles() {
  static auto* const instance = new Handles;
  return *instance;
}

void delay(std::minstd_rand& random) {
  const auto draw = random() % 64;
  if (draw == 0) {
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 200));
  } else if (draw < 4) {
    std::this_thread::sleep_for(1us);
  }
}

}  // namespace

void report_misuse(std::string_view what) {
  std::fputs(concat("[simulated] ", what, '\n').c_str(), stderr);
  std::abort();
}

std::shared_ptr<DeviceStream> DeviceStream::start(int device) {
  auto stream = std::make_shared<DeviceStream>(device);
  std::thread([stream] { stream->drain(); }).detach();
  return stream;
}

uintptr_t DeviceStream::create(int device) {
  Handles& all = handles();
  const std::lock_guard lock(all.mutex);
  uintptr_t handle = kFirstHandle;
  while (all.streams.contains(handle)) handle += alignof(void*);
  all.streams[handle] = start(device);
  return handle;
}

void DeviceStream::destroy(uintptr_t handle) {
  const std::shared_ptr<DeviceStream> stream = find(handle);
  {
    const std::lock_guard lock(handles().mutex);
    handles().streams.erase(handle);
  }
  const std::lock_guard lock(stream->mutex_);
  stream->destroyed_ = true;
  stream->wake_.notify_one();
}

std::shared_ptr<DeviceStream> DeviceStream::find(uintptr_t handle, int device) {
  Handles& all = handles();
  const std::lock_guard lock(all.mutex);
  if (handle <= kLastDefaultHandle) {
    if (!all.defaults[device]) all.defaults[device] = start(device);
    return all.defaults[device];
  }
  const auto found = all.streams.find(handle);
  if (found == all.streams.end()) report_misuse(concat("Handle ", handle, " names no stream."));
  return found->second;
}

void DeviceStream::push(Work work) {
  check_alive(device_);
  {
    const std::lock_guard lock(mutex_);
    if (destroyed_) report_misuse("A stream was given work after it was destroyed.");
    if (capture_) {
      capture_->nodes.push_back(std::move(work));
      return;
    }
    queued_.push_back(std::move(work));
    ++pushed_;
  }
  wake_.notify_one();
}

uint64_t DeviceStream::position() {
  check_alive(device_);
  const std::lock_guard lock(mutex_);
  return pushed_;
}

bool DeviceStream::has_passed(uint64_t position) const {
  check_alive(device_);
  return finished_.value() >= position;
}

void DeviceStream::await(uint64_t position) const {
  while (!has_passed(position)) finished_.wait(position, Clock::now() + 20ms);
}

void DeviceStream::begin_capture() {
  const std::lock_guard lock(mutex_);
  capture_ = std::make_shared<Graph>();
}

std::shared_ptr<const Graph> DeviceStream::end_capture() {
  const std::lock_guard lock(mutex_);
  return std::exchange(capture_, nullptr);
}

bool DeviceStream::is_capturing() {
  const std::lock_guard lock(mutex_);
  return capture_ != nullptr;
}

void DeviceStream::keep_for_capture(std::shared_ptr<const void> object) {
  const std::lock_guard lock(mutex_);
  if (!capture_) report_misuse("An object was kept for a capture, but there is none.");
  capture_->kept.push_back(std::move(object));
}

/// Null once the stream is destroyed and has no work left.
Work DeviceStream::pop() {
  std::unique_lock lock(mutex_);
  wake_.wait(lock, [this] { return destroyed_ || !queued_.empty(); });
  if (queued_.empty()) return nullptr;
  Work work = std::move(queued_.front());
  queued_.pop_front();
  return work;
}

void DeviceStream::drain() {
  ignore_interrupts();
  pthread_setname_np(pthread_self(), "simulated gpu");
  std::minstd_rand random(next_seed++);
  while (Work work = pop()) {
    try {
      delay(random);
      await_resumption(device_);
      if (is_stalled(device_)) poll_until([this] { return !is_stalled(device_); });
      check_alive(device_);
      std::exchange(work, nullptr)();
      finished_.raise(finished_.value() + 1);
    } catch (const std::exception&) {
      kill(device_);
    }
  }
}

}  // namespace mlx_like::simulated

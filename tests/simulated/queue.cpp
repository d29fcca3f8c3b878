#include "tests/simulated/queue.h"

#include <array>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <mutex>
#include <random>
#include <thread>

#include "mlx_like/base/error.h"
#include "mlx_like/runtime/lifecycle.h"
#include "mlx_like/runtime/step_accesses.h"
#include "mlx_like/runtime/wait.h"
#include "tests/simulated/controls.h"
#include "tests/simulated/memory.h"

namespace mlx_like::simulated {
namespace {

struct DeviceState {
  std::atomic<bool> paused = false;
  std::atomic<bool> dead = false;
};

std::array<DeviceState, kDeviceCount> devices;
std::atomic<int> runs_until_failure = -1;
std::atomic<unsigned> next_seed = 1;

void check_alive(int device) {
  if (devices[device].dead) fail<DeviceError>("simulated", "GPU ", device, " has died.");
}

/// Steps and their CPU executable, shared with the runs that are still queued.
struct Kernels {
  explicit Kernels(std::span<const Step> given)
      : steps(given.begin(), given.end()), executable(cpu_backend().prepare(0, steps)) {}

  std::vector<Step> steps;
  std::unique_ptr<Executable> executable;
};

struct SimulatedExecutable : Executable {
  size_t scratch_bytes(const Arguments& /*arguments*/) override { return 0; }

  std::shared_ptr<Kernels> kernels;
};

class SimulatedMarker : public Marker {
 public:
  SimulatedMarker(int device, const HostCounter& finished, uint64_t count)
      : device_(device), finished_(finished), count_(count) {}

  bool completed() const override {
    check_alive(device_);
    return finished_.value() >= count_;
  }

  void wait() const override {
    while (!completed()) finished_.wait(count_, Clock::now() + std::chrono::milliseconds(20));
  }

 private:
  int device_;
  const HostCounter& finished_;
  uint64_t count_;
};

/// The runtime never destroys a queue, so its thread runs until the process ends.
class SimulatedQueue : public Queue {
 public:
  explicit SimulatedQueue(int device) : device_(device) {
    std::thread([this] { drain(); }).detach();
  }

  void run(Executable& executable, const Arguments& arguments, uint64_t value) override {
    if (runs_until_failure >= 0 && runs_until_failure-- == 0) {
      fail<DeviceError>("simulated", "The launch failed, as the test asked.");
    }
    const std::shared_ptr<Kernels> kernels = static_cast<SimulatedExecutable&>(executable).kernels;
    std::vector<std::byte*> buffers(arguments.buffer_count);
    for (const Step& step : kernels->steps) {
      for_each_access(step, [&](const Access& access, Use) {
        buffers[access.buffer] = resolve(device_, arguments.buffers[access.buffer]);
      });
    }
    push([this, kernels, buffers,
          params = std::vector(arguments.params, arguments.params + arguments.param_count)] {
      const BackendCall call;
      Arguments bound{params.data(), params.size(), buffers.data(), buffers.size()};
      const size_t bytes = kernels->executable->scratch_bytes(bound);
      if (bytes > 0) bound.scratch = static_cast<std::byte*>(cpu_backend().allocate({}, bytes));
      cpu_->run(*kernels->executable, bound, 0);
      if (bytes > 0) cpu_backend().free({}, bound.scratch, bytes);
    });
    if (value != 0) signal(value);
  }

  void copy(void* to, const void* from, size_t bytes) override {
    push([to = resolve(device_, to), from = resolve(device_, from), bytes] {
      std::memcpy(to, from, bytes);
    });
  }

  void signal(uint64_t value) override {
    push([this, value] { counter_.store(value, std::memory_order_release); });
  }

  uint64_t reached() const override { return counter_.load(std::memory_order_acquire); }

  std::shared_ptr<Marker> mark() override {
    check_alive(device_);
    return std::make_shared<SimulatedMarker>(device_, finished_, pushed_);
  }

  void wait(const Marker& marker) override {
    push([point = static_cast<const SimulatedMarker&>(marker)] { point.wait(); });
  }

 private:
  void push(std::function<void()> work) {
    check_alive(device_);
    {
      const std::lock_guard lock(mutex_);
      queued_.push_back(std::move(work));
    }
    ++pushed_;
    wake_.notify_one();
  }

  std::function<void()> pop() {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [this] { return !queued_.empty(); });
    std::function<void()> work = std::move(queued_.front());
    queued_.pop_front();
    return work;
  }

  void drain() {
    ignore_interrupts();
    std::minstd_rand delays(next_seed++);
    DeviceState& state = devices[device_];
    try {
      while (true) {
        const std::function<void()> work = pop();
        if (delays() % 8 == 0)
          std::this_thread::sleep_for(std::chrono::microseconds(delays() % 200));
        state.paused.wait(true);
        check_alive(device_);
        work();
        finished_.raise(finished_.value() + 1);
      }
    } catch (const std::exception&) {
      state.dead = true;
    }
  }

  const int device_;
  const std::unique_ptr<Queue> cpu_ = cpu_backend().make_queue(0);
  std::atomic<uint64_t> counter_ = 0;
  uint64_t pushed_ = 0;
  HostCounter finished_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<std::function<void()>> queued_;
};

}  // namespace

std::unique_ptr<Queue> make_queue(int device) { return std::make_unique<SimulatedQueue>(device); }

std::unique_ptr<Executable> prepare(std::span<const Step> steps) {
  auto executable = std::make_unique<SimulatedExecutable>();
  executable->kernels = std::make_shared<Kernels>(steps);
  return executable;
}

void fail_run(int after) { runs_until_failure = after; }

void set_paused(int device, bool paused) {
  devices[device].paused = paused;
  devices[device].paused.notify_all();
}

void kill(int device) {
  devices[device].dead = true;
  set_paused(device, false);
}

}  // namespace mlx_like::simulated

#include "backend/cuda/queue.h"

#include <atomic>
#include <bit>

#include "backend/cuda/driver/stream.h"
#include "backend/cuda/executable.h"
#include "backend/cuda/sync/atomic_event.h"
#include "backend/cuda/sync/cuda_event.h"
#include "backend/cuda/sync/event_kernels.h"
#include "mlx_like/base/error.h"

namespace mlx_like::cuda {
namespace {

constexpr unsigned kMarkerFlags = CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING;
// The runtime keeps up to 64 of a queue's markers, and waiting threads hold a few more.
constexpr size_t kMarkersInUse = 80;

class CudaMarker final : public Marker {
 public:
  CudaMarker(int device, CUstream stream) : event_(device, kMarkerFlags) { event_.record(stream); }

  bool completed() const override { return event_.completed(); }
  void wait() const override { event_.wait(); }
  const CudaEvent& event() const { return event_; }

 private:
  CudaEvent event_;
};

class CudaQueue final : public Queue {
 public:
  explicit CudaQueue(Gpu& gpu)
      : gpu_(gpu),
        kernels_(EventKernels::of(gpu)),
        stream_(gpu),
        counter_(gpu.index()),
        word_(counter_.device_word(gpu.index())) {
    stock_events(gpu.index(), kMarkerFlags, kMarkersInUse);
  }

  ~CudaQueue() override {
    try {
      counter_.keep_for(stream_.get());
    } catch (const DeviceError&) {  // NOLINT(bugprone-empty-catch): the slot is then never reused.
    }
  }

  void run(Executable& executable, const Arguments& arguments, uint64_t signal) override {
    gpu_.make_current();
    const Launch launch{stream_.get(), arguments, {signal != 0 ? word_ : nullptr, signal}};
    const bool raised = static_cast<CudaExecutable&>(executable).launch(launch);
    if (signal != 0 && !raised) kernels_.store(stream_.get(), word_, signal);
  }

  void copy(void* to, const void* from, size_t bytes) override {
    gpu_.make_current();
    check(driver().cuMemcpyAsync(std::bit_cast<CUdeviceptr>(to), std::bit_cast<CUdeviceptr>(from),
                                 bytes, stream_.get()),
          "cuMemcpyAsync");
  }

  void signal(uint64_t value) override {
    gpu_.make_current();
    kernels_.store(stream_.get(), word_, value);
  }

  uint64_t reached() const override {
    return std::atomic_ref(*word_).load(std::memory_order_acquire);
  }

  std::shared_ptr<Marker> mark() override {
    return std::make_shared<CudaMarker>(gpu_.index(), stream_.get());
  }

  void wait(const Marker& marker) override {
    static_cast<const CudaMarker&>(marker).event().wait(stream_.get());
  }

  void* native_handle() override { return stream_.get(); }

 private:
  Gpu& gpu_;
  const EventKernels& kernels_;
  CudaStream stream_;
  AtomicEvent counter_;
  uint64_t* word_;
};

}  // namespace

std::unique_ptr<Queue> make_queue(Gpu& gpu) { return std::make_unique<CudaQueue>(gpu); }

}  // namespace mlx_like::cuda

#include "backend/cuda/sync/timestamp.h"

#include <algorithm>
#include <limits>
#include <mutex>

#include "backend/cuda/driver/per_device.h"
#include "backend/cuda/driver/stream.h"
#include "backend/cuda/sync/cuda_event.h"
#include "mlx_like/runtime/host/wait.h"

namespace mlx_like::cuda {
namespace {

// The clocks drift apart, and the driver gives the time between two events as a float.
constexpr std::chrono::seconds kAnchorLife{1};
constexpr std::chrono::milliseconds kCalibrationLimit{2};
constexpr int kCalibrationRounds = 3;

/// An event whose moment on the host's clock is known.
struct Anchor {
  CudaEvent event;
  Clock::time_point time;
};

class DeviceClock {
 public:
  explicit DeviceClock(Gpu& gpu) : gpu_(gpu), stream_(gpu, std::numeric_limits<int>::min()) {}

  /// Null until a calibration has succeeded.
  std::shared_ptr<const Anchor> anchor() {
    const std::lock_guard lock(mutex_);
    if (anchor_ == nullptr || Clock::now() > expiry_) calibrate();
    return anchor_;
  }

 private:
  // The stream may share a hardware queue with one that is parked, hence the limit.
  void calibrate() {
    const ContextScope scope(gpu_);
    const Clock::time_point deadline = Clock::now() + kCalibrationLimit;
    expiry_ = deadline + kAnchorLife;
    Clock::duration quickest = Clock::duration::max();
    for (int round = 0; round < kCalibrationRounds; ++round) {
      CudaEvent event(gpu_.index(), CU_EVENT_DEFAULT);
      const Clock::time_point start = Clock::now();
      event.record(stream_.get());
      while (!event.completed()) {
        if (Clock::now() > deadline) return;
      }
      const Clock::time_point seen = Clock::now();
      if (seen - start >= quickest) continue;
      quickest = seen - start;
      anchor_ = std::make_shared<const Anchor>(Anchor{std::move(event), seen});
    }
  }

  Gpu& gpu_;
  const CudaStream stream_;
  std::mutex mutex_;
  std::shared_ptr<const Anchor> anchor_;
  Clock::time_point expiry_;
};

class CudaTimestamp final : public Timestamp {
 public:
  CudaTimestamp(Gpu& gpu, CUstream stream)
      : anchor_(per_device<DeviceClock>(gpu).anchor()), event_(gpu.index(), CU_EVENT_DEFAULT) {
    check(driver().cuEventRecord(event_.get(), stream), "cuEventRecord");
  }

  std::optional<Clock::time_point> time() const override {
    const ContextScope scope(event_.gpu());
    if (!event_.completed()) return std::nullopt;
    const auto anchor = anchor_ ? anchor_ : per_device<DeviceClock>(event_.gpu()).anchor();
    if (anchor == nullptr) return std::nullopt;
    float milliseconds = 0;
    check(driver().cuEventElapsedTime(&milliseconds, anchor->event.handle().get(), event_.get()),
          "cuEventElapsedTime");
    const std::chrono::duration<double, std::milli> elapsed(milliseconds);
    return std::max(submitted_, anchor->time + std::chrono::round<Clock::duration>(elapsed));
  }

 private:
  const std::shared_ptr<const Anchor> anchor_;
  const CudaEventHandle event_;
  const Clock::time_point submitted_ = Clock::now();
};

}  // namespace

std::shared_ptr<Timestamp> make_timestamp(Gpu& gpu, CUstream stream) {
  return std::make_shared<CudaTimestamp>(gpu, stream);
}

}  // namespace mlx_like::cuda

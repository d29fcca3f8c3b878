#include "backend/cuda/libraries/cudnn/session.h"

#include <cstdio>
#include <map>
#include <mutex>
#include <utility>

#include "backend/cuda/driver/per_device.h"
#include "mlx_like/base/error.h"
#include "mlx_like/runtime/debug.h"

namespace mlx_like::cuda {
namespace {

constexpr size_t kPlansInGeneration = 512;

class HandlePool {
 public:
  explicit HandlePool(Gpu& /*gpu*/) {}

  cudnnHandle_t take() {
    cudnnHandle_t handle = nullptr;
    if (const std::lock_guard lock(mutex_); !idle_.empty()) {
      handle = idle_.back();
      idle_.pop_back();
      return handle;
    }
    check(cudnn().cudnnCreate(&handle), "cudnnCreate");
    return handle;
  }

  void give_back(cudnnHandle_t handle) {
    const std::lock_guard lock(mutex_);
    idle_.push_back(handle);
  }

 private:
  std::mutex mutex_;
  std::vector<cudnnHandle_t> idle_;
};

/// When the newer generation is full, the older one is dropped; a plan that is used moves to the
/// newer.
class PlanCache {
 public:
  explicit PlanCache(Gpu& /*gpu*/) {}

  std::shared_ptr<CudnnPlan> get(const PlanKey& key,
                                 const std::function<std::shared_ptr<CudnnPlan>()>& make) {
    Plans dropped;  // They unload their kernels once the lock is free.
    std::shared_ptr<CudnnPlan> plan;
    std::unique_lock lock(mutex_);
    if (const auto found = newer_.find(key); found != newer_.end()) return found->second;
    if (const auto found = older_.find(key); found != older_.end()) {
      plan = found->second;
    } else {
      lock.unlock();
      plan = made_or_refused(make);
      lock.lock();
    }
    if (newer_.size() >= kPlansInGeneration) {
      dropped = std::exchange(older_, std::exchange(newer_, {}));
    }
    return newer_.emplace(key, plan).first->second;
  }

 private:
  using Plans = std::map<PlanKey, std::shared_ptr<CudnnPlan>>;

  static std::shared_ptr<CudnnPlan> made_or_refused(
      const std::function<std::shared_ptr<CudnnPlan>()>& make) {
    try {
      return make();
    } catch (const DeviceError& error) {
      if (debug::mode() != debug::Mode::off) {
        std::fprintf(stderr, "mlx_like: a slower kernel stands in for cuDNN. %s\n", error.what());
      }
      return nullptr;
    }
  }

  std::mutex mutex_;
  Plans newer_, older_;
};

}  // namespace

CudnnHandle::CudnnHandle(Gpu& gpu) : gpu_(gpu), handle_(per_device<HandlePool>(gpu).take()) {}

CudnnHandle::CudnnHandle(Gpu& gpu, CUstream stream) : CudnnHandle(gpu) {
  check(cudnn().cudnnSetStream(handle_, stream), "cudnnSetStream");
}

CudnnHandle::~CudnnHandle() { per_device<HandlePool>(gpu_).give_back(handle_); }

int CudnnHandle::compute_capability() const { return gpu_.real_compute_capability(); }

std::shared_ptr<CudnnPlan> cached_plan(Gpu& gpu, const PlanKey& key,
                                       const std::function<std::shared_ptr<CudnnPlan>()>& make) {
  return per_device<PlanCache>(gpu).get(key, make);
}

}  // namespace mlx_like::cuda

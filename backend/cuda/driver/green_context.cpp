#include "backend/cuda/driver/green_context.h"

#include <mutex>
#include <utility>
#include <vector>

#include "backend/cuda/driver/per_device.h"

namespace mlx_like::cuda {
namespace {

/// One device's green contexts. The lock is never held across a driver call.
struct Census {
  explicit Census(Gpu& /*gpu*/) {}

  std::mutex mutex;
  int live = 0;
  std::vector<CUgreenCtx> dropped;
};

}  // namespace

GreenContext::GreenContext(Gpu& gpu, std::span<CUdevResource> resources) : gpu_(gpu) {
  auto& census = per_device<Census>(gpu);
  const ContextScope scope(gpu);
  CUdevResourceDesc description = nullptr;
  check(driver().cuDevResourceGenerateDesc(&description, resources.data(), resources.size()),
        "cuDevResourceGenerateDesc");
  check(driver().cuGreenCtxCreate(&handle_, description, gpu.handle(), CU_GREEN_CTX_DEFAULT_STREAM),
        "cuGreenCtxCreate");
  for (const CUdevResource& resource : resources) {
    multiprocessor_count_ += static_cast<int>(resource.sm.smCount);
  }
  const std::lock_guard lock(census.mutex);
  ++census.live;
}

GreenContext::~GreenContext() {
  auto& census = per_device<Census>(gpu_);
  const std::lock_guard lock(census.mutex);
  census.dropped.push_back(handle_);
  --census.live;
}

int GreenContext::live_count(Gpu& gpu) {
  auto& census = per_device<Census>(gpu);
  const std::lock_guard lock(census.mutex);
  return census.live;
}

void GreenContext::destroy_dropped(Gpu& gpu) {
  auto& census = per_device<Census>(gpu);
  std::unique_lock lock(census.mutex);
  const std::vector<CUgreenCtx> dropped = std::exchange(census.dropped, {});
  lock.unlock();
  const ContextScope scope(gpu);
  for (CUgreenCtx green : dropped) driver().cuGreenCtxDestroy(green);
}

CUcontext GreenContext::context() const {
  CUcontext context = nullptr;
  check(driver().cuCtxFromGreenCtx(&context, handle_), "cuCtxFromGreenCtx");
  return context;
}

int multiprocessor_count_of(CUgreenCtx green) {
  CUdevResource resource{};
  check(driver().cuGreenCtxGetDevResource(green, &resource, CU_DEV_RESOURCE_TYPE_SM),
        "cuGreenCtxGetDevResource");
  return static_cast<int>(resource.sm.smCount);
}

}  // namespace mlx_like::cuda

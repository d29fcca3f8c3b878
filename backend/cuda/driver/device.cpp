#include "backend/cuda/driver/device.h"

#include <array>
#include <cstdlib>
#include <vector>

#include "backend/cuda/driver/stream.h"
#include "mlx_like/base/error.h"
#include "mlx_like/runtime/stream.h"

namespace mlx_like::cuda {
namespace {

constexpr int kOldestComputeCapability = 80;

/// Returns the context that was current.
CUcontext exchange_context(CUcontext context) {
  CUcontext outer = current_context();
  if (outer != context) check(driver().cuCtxSetCurrent(context), "cuCtxSetCurrent");
  return outer;
}

// This fails only if the device has died, which the next call reports.
CUstreamCaptureMode exchange_capture_mode(CUstreamCaptureMode mode) {
  driver().cuThreadExchangeStreamCaptureMode(&mode);
  return mode;
}

}  // namespace

CUcontext current_context() {
  CUcontext context = nullptr;
  check(driver().cuCtxGetCurrent(&context), "cuCtxGetCurrent");
  return context;
}

int Gpu::count() {
  static const int count = [] {
    int found = 0;
    check(driver().cuDeviceGetCount(&found), "cuDeviceGetCount");
    return found;
  }();
  return count;
}

Gpu& Gpu::at(int index) {
  if (index < 0 || index >= count()) {
    fail("cuda", "There is no GPU ", index, ": the driver finds ", count(), ".");
  }
  // Never destroyed, like every singleton here: streams' threads may use it during exit.
  static const auto& gpus = *[] {
    std::vector<Gpu*> all(count());
    for (int i = 0; i < count(); ++i) all[i] = new Gpu(i);
    return new std::vector<Gpu*>(std::move(all));
  }();
  return *gpus[index];
}

Gpu& Gpu::of(CUstream stream) {
  if (count() == 1) return at(0);
  CUcontext context = nullptr;
  if (is_default_stream(stream)) {
    context = current_context();
    if (context == nullptr) return at(0);
  } else {
    check(driver().cuStreamGetCtx(stream, &context), "cuStreamGetCtx");
  }
  return of(context);
}

Gpu& Gpu::of(CUcontext context) {
  CUdevice device = 0;
  check(driver().cuCtxGetDevice_v2(&device, context), "cuCtxGetDevice");
  int index = 0;
  while (at(index).handle() != device) ++index;
  return at(index);
}

Gpu& Gpu::for_host_memory() {
  for (int index = 0; index < count(); ++index) {
    if (at(index).context_ != nullptr) return at(index);
  }
  return at(default_device().index);
}

Gpu::Gpu(int index) : index_(index) {
  check(driver().cuDeviceGet(&handle_, index), "cuDeviceGet");
  real_compute_capability_ = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                             attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  const auto bytes = [&](CUdevice_attribute name) {
    return static_cast<uint32_t>(attribute(name));
  };
  const Card real{real_compute_capability_,
                  bytes(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
                  bytes(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
                  attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)};
  const char* setting = std::getenv("MLX_LIKE_ACT_AS");
  card_ = acted_card(real, setting == nullptr ? "" : setting);
  multiprocessor_count_ = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
}

int Gpu::attribute(CUdevice_attribute attribute) const {
  int value = 0;
  check(driver().cuDeviceGetAttribute(&value, attribute, handle_), "cuDeviceGetAttribute");
  return value;
}

std::string Gpu::name() const {
  std::array<char, 256> text{};
  check(driver().cuDeviceGetName(text.data(), text.size() - 1, handle_), "cuDeviceGetName");
  return text.data();
}

size_t Gpu::total_memory() const {
  size_t bytes = 0;
  check(driver().cuDeviceTotalMem(&bytes, handle_), "cuDeviceTotalMem");
  return bytes;
}

void Gpu::check_supported() const {
  if (real_compute_capability_ >= kOldestComputeCapability) return;
  fail<DeviceError>("cuda", "GPU ", index_, " (", name(), ") has compute capability ",
                    capability_to_string(real_compute_capability_),
                    ", and 8.0 is needed. Choose another with CUDA_VISIBLE_DEVICES.");
}

CUcontext Gpu::context() {
  if (CUcontext started = context_.load(std::memory_order_acquire)) return started;
  const std::lock_guard lock(starting_);
  CUcontext context = context_.load(std::memory_order_relaxed);
  if (context == nullptr) {
    check_supported();
    check(driver().cuDevicePrimaryCtxRetain(&context, handle_), "cuDevicePrimaryCtxRetain");
    context_.store(context, std::memory_order_release);
  }
  return context;
}

void Gpu::take_thread() {
  exchange_context(context());
  exchange_capture_mode(CU_STREAM_CAPTURE_MODE_RELAXED);
}

ContextScope::ContextScope(CUcontext context)
    : inner_(context),
      outer_(exchange_context(context)),
      outer_mode_(exchange_capture_mode(CU_STREAM_CAPTURE_MODE_RELAXED)) {}

ContextScope::~ContextScope() {
  if (outer_mode_ != CU_STREAM_CAPTURE_MODE_RELAXED) exchange_capture_mode(outer_mode_);
  // This fails only once the driver has shut down.
  if (outer_ != inner_) driver().cuCtxSetCurrent(outer_);
}

}  // namespace mlx_like::cuda

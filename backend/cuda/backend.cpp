#include "mlx_like/runtime/backend.h"

#include <array>
#include <bit>

#include "backend/cuda/custom_kernel.h"
#include "backend/cuda/driver/device.h"
#include "backend/cuda/driver/library.h"
#include "backend/cuda/executable.h"
#include "backend/cuda/jit/launchers.h"
#include "backend/cuda/libraries/cublaslt.h"
#include "backend/cuda/libraries/cudnn_plan.h"
#include "backend/cuda/libraries/cufft.h"
#include "backend/cuda/libraries/cusolver.h"
#include "backend/cuda/memory/allocation.h"
#include "backend/cuda/nccl_provider.h"
#include "backend/cuda/profiler.h"
#include "backend/cuda/queue.h"
#include "backend/cuda/split.h"
#include "backend/cuda/sync/shared_counter.h"
#include "mlx_like/base/error.h"

namespace mlx_like::cuda {
namespace {

std::string driver_description() {
  return concat("CUDA ", version_to_string(driver().version), " (", Library::from_driver().path(),
                ")");
}

std::string description_or_reason(std::string (*describe)()) {
  try {
    return describe();
  } catch (const DeviceError& error) {
    return error.what();
  }
}

/// In bytes a second, at two transfers to a cycle. It is zero if the driver does not know the
/// clock.
int64_t memory_bandwidth_of(const Gpu& gpu) {
  const int64_t hertz = int64_t{1000} * gpu.attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE);
  return 2 * hertz * gpu.attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8;
}

class CudaBackend final : public Backend, public nccl::Provider {
 public:
  CudaBackend() { Gpu::at(0).check_supported(); }

  std::string name() const override { return "cuda"; }
  int device_count() const override { return Gpu::count(); }

  Properties device_info(int device) const override {
    const Gpu& gpu = Gpu::at(device);
    return {{"device_name", gpu.name()},
            {"architecture", concat("sm_", gpu.real_compute_capability())},
            {"acts_as", concat("sm_", gpu.compute_capability())},
            {"integrated", int64_t{gpu.attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED)}},
            {"memory_bandwidth", memory_bandwidth_of(gpu)},
            {"multiprocessor_count", int64_t{gpu.multiprocessor_count()}},
            {"total_memory", static_cast<int64_t>(gpu.total_memory())}};
  }

  std::map<std::string, std::string> libraries() const override {
    return {{"NVIDIA driver", driver_description()},
            {"NVRTC", description_or_reason(nvrtc_description)},
            {"cuDNN", description_or_reason(cudnn_description)},
            {"cuFFT", description_or_reason(cufft_description)},
            {"cuSOLVER", description_or_reason(cusolver_description)},
            {"cuBLASLt", description_or_reason(cublaslt_description)}};
  }

  void* allocate(Place place, size_t bytes) override {
    return place.kind == Place::Kind::device ? allocate_on_device(Gpu::at(place.device), bytes)
                                             : allocate_pinned(Gpu::for_host_memory(), bytes);
  }

  void free(Place place, void* memory, size_t bytes) override {
    if (place.kind == Place::Kind::device) {
      free_on_device(Gpu::at(place.device), memory, bytes);
    } else {
      free_pinned(Gpu::for_host_memory(), memory);
    }
  }

  std::optional<int> device_holding(const void* address) const override {
    std::array names{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    unsigned type = 0;
    int device = 0;
    std::array<void*, 2> values{&type, &device};
    check(driver().cuPointerGetAttributes(names.size(), names.data(), values.data(),
                                          std::bit_cast<CUdeviceptr>(address)),
          "cuPointerGetAttributes");
    return type == CU_MEMORYTYPE_DEVICE ? std::optional(device) : std::nullopt;
  }

  bool copies_between_devices() const override { return true; }

  ProductCapabilities product_capabilities() const override {
    return {.fuses = true,
            .adds_biases = true,
            .widens = true,
            .reduces_vectors = true,
            .has_few_row_kernels = true,
            .needs_whole_vectors = true,
            .has_thin_products = true};
  }

  bool lock_pages(void* memory, size_t bytes) override {
    return cuda::lock_pages(Gpu::for_host_memory(), memory, bytes);
  }

  void unlock_pages(void* memory, size_t /*bytes*/) override {
    cuda::unlock_pages(Gpu::for_host_memory(), memory);
  }

  std::unique_ptr<Queue> make_queue(int device, const QueueOptions& options) override {
    Gpu& gpu = Gpu::at(device);
    if (!options.foreign_handle) return make_own_queue(gpu, options);
    return make_foreign_queue(gpu, std::bit_cast<CUstream>(*options.foreign_handle));
  }

  std::unique_ptr<Executable> prepare(Queue& queue, std::span<const Step> steps) override {
    return std::make_unique<CudaExecutable>(static_cast<CudaQueue&>(queue).target(), steps);
  }

  std::shared_ptr<SharedCounter> make_counter(int device) override {
    return std::make_shared<CudaCounter>(device);
  }

  std::vector<std::shared_ptr<Partition>> split(int device, std::span<const int> counts) override {
    return cuda::split(Gpu::at(device), counts);
  }

  std::shared_ptr<const Action> custom_kernel(const CustomKernel& kernel) override {
    return make_custom_kernel(kernel);
  }
};

}  // namespace
}  // namespace mlx_like::cuda

int mlx_like_interface_version() { return mlx_like::kBackendInterfaceVersion; }

mlx_like::Backend* mlx_like_open_backend() {
  static auto* const backend = [] {
    auto* const opened = new mlx_like::cuda::CudaBackend;
    mlx_like::cuda::offer_ranges_to_profiler();
    return opened;
  }();
  return backend;
}

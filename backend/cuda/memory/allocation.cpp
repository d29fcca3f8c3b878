#include "backend/cuda/memory/allocation.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>

#include "backend/cuda/driver/per_device.h"
#include "mlx_like/base/machine.h"

namespace mlx_like::cuda {
namespace {

bool had_room(CUresult result, std::string_view call) {
  if (result == CUDA_ERROR_OUT_OF_MEMORY) return false;
  check(result, call);
  return true;
}

/// The driver and the libraries allocate too, and cannot spill. They are left an eighth of what the
/// pools have, up to this.
constexpr size_t kMaxHeadroom = size_t{512} << 20;

struct Allocated {
  explicit Allocated(Gpu& /*gpu*/) {}
  std::atomic<size_t> bytes = 0;
};

size_t free_bytes(const Gpu& gpu) {
  // There the driver counts the page cache as used.
  if (gpu.attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED) != 0) return Machine().available_memory();
  size_t free = 0;
  size_t total = 0;
  check(driver().cuMemGetInfo(&free, &total), "cuMemGetInfo");
  return free;
}

bool leaves_headroom(Gpu& gpu, size_t bytes) {
  const size_t free = free_bytes(gpu);
  return bytes <= free &&
         std::min(per_device<Allocated>(gpu).bytes / 8, kMaxHeadroom) <= free - bytes;
}

}  // namespace

void* allocate_on_device(Gpu& gpu, size_t bytes) {
  const ContextScope scope(gpu);
  if (!leaves_headroom(gpu, bytes)) return nullptr;
  CUdeviceptr address = 0;
  if (!had_room(driver().cuMemAlloc(&address, bytes), "cuMemAlloc")) return nullptr;
  per_device<Allocated>(gpu).bytes += bytes;
  return std::bit_cast<void*>(address);
}

void* allocate_pinned(Gpu& gpu, size_t bytes) {
  const ContextScope scope(gpu);
  void* memory = nullptr;
  const CUresult result =
      driver().cuMemHostAlloc(&memory, bytes, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
  // This is how the system's refusal to lock so many pages may arrive.
  if (result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_OPERATING_SYSTEM) return nullptr;
  return had_room(result, "cuMemHostAlloc") ? memory : nullptr;
}

void* allocate_managed_on_host(Gpu& gpu, size_t bytes) {
  const ContextScope scope(gpu);
  CUdeviceptr address = 0;
  if (!had_room(driver().cuMemAllocManaged(&address, bytes, CU_MEM_ATTACH_GLOBAL),
                "cuMemAllocManaged")) {
    return nullptr;
  }
  const auto advise = [&](CUmem_advise advice, CUmemLocationType type, int id) {
    CUmemLocation location{};
    location.type = type;
    location.id = id;
    check(driver().cuMemAdvise(address, bytes, advice, location), "cuMemAdvise");
  };
  advise(CU_MEM_ADVISE_SET_PREFERRED_LOCATION, CU_MEM_LOCATION_TYPE_HOST, 0);
  // The pages must exist before the device can map them. Other devices do so on their first touch.
  void* memory = std::memset(std::bit_cast<void*>(address), 0, bytes);
  advise(CU_MEM_ADVISE_SET_ACCESSED_BY, CU_MEM_LOCATION_TYPE_DEVICE, gpu.index());
  return memory;
}

bool lock_pages(Gpu& gpu, void* memory, size_t bytes) {
  const ContextScope scope(gpu);
  if (driver().cuMemHostRegister(memory, bytes, CU_MEMHOSTREGISTER_PORTABLE) != CUDA_SUCCESS)
    return false;
  // A forked child goes on reading the host's arrays, whatever the driver has advised.
  madvise(memory, bytes, MADV_DOFORK);
  return true;
}

void unlock_pages(Gpu& gpu, void* memory) {
  const ContextScope scope(gpu);
  driver().cuMemHostUnregister(memory);
}

void free_on_device(Gpu& gpu, void* memory, size_t bytes) {
  const ContextScope scope(gpu);
  per_device<Allocated>(gpu).bytes -= bytes;
  driver().cuMemFree(std::bit_cast<CUdeviceptr>(memory));
}

void free_pinned(Gpu& gpu, void* memory) {
  const ContextScope scope(gpu);
  driver().cuMemFreeHost(memory);
}

}  // namespace mlx_like::cuda

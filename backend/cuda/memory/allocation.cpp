#include "backend/cuda/memory/allocation.h"

#include <bit>
#include <cstring>

namespace mlx_like::cuda {
namespace {

bool had_room(CUresult result, std::string_view call) {
  if (result == CUDA_ERROR_OUT_OF_MEMORY) return false;
  check(result, call);
  return true;
}

}  // namespace

void* allocate_on_device(Gpu& gpu, size_t bytes) {
  const ContextScope scope(gpu);
  CUdeviceptr address = 0;
  if (!had_room(driver().cuMemAlloc(&address, bytes), "cuMemAlloc")) return nullptr;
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

void free_on_device(Gpu& gpu, void* memory) {
  const ContextScope scope(gpu);
  driver().cuMemFree(std::bit_cast<CUdeviceptr>(memory));
}

void free_pinned(Gpu& gpu, void* memory) {
  const ContextScope scope(gpu);
  driver().cuMemFreeHost(memory);
}

}  // namespace mlx_like::cuda

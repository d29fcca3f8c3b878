// The driver's entry points. Nothing links libcuda, so the plugin loads on any machine.
#pragma once

#include <cuda.h>

#include <string>
#include <string_view>

namespace mlx_like::cuda {

#define MLX_LIKE_DRIVER_FUNCTIONS(X) \
  X(cuCtxGetCurrent)                 \
  X(cuCtxGetDevice_v2)               \
  X(cuCtxSetCurrent)                 \
  X(cuCtxSynchronize)                \
  X(cuDeviceGet)                     \
  X(cuDeviceGetAttribute)            \
  X(cuDeviceGetCount)                \
  X(cuDeviceGetName)                 \
  X(cuDevicePrimaryCtxRetain)        \
  X(cuDeviceTotalMem)                \
  X(cuEventCreate)                   \
  X(cuEventQuery)                    \
  X(cuEventRecord)                   \
  X(cuEventSynchronize)              \
  X(cuGetErrorName)                  \
  X(cuGetErrorString)                \
  X(cuGraphAddKernelNode)            \
  X(cuGraphCreate)                   \
  X(cuGraphDestroy)                  \
  X(cuGraphExecDestroy)              \
  X(cuGraphExecKernelNodeSetParams)  \
  X(cuGraphInstantiateWithFlags)     \
  X(cuGraphLaunch)                   \
  X(cuInit)                          \
  X(cuLaunchKernel)                  \
  X(cuMemAdvise)                     \
  X(cuMemAlloc)                      \
  X(cuMemAllocManaged)               \
  X(cuMemFree)                       \
  X(cuMemFreeHost)                   \
  X(cuMemHostAlloc)                  \
  X(cuMemcpyAsync)                   \
  X(cuModuleGetFunction)             \
  X(cuModuleLoadData)                \
  X(cuModuleUnload)                  \
  X(cuStreamCreate)                  \
  X(cuStreamDestroy)                 \
  X(cuStreamGetCtx)                  \
  X(cuStreamGetId)                   \
  X(cuStreamIsCapturing)             \
  X(cuStreamSynchronize)             \
  X(cuStreamWaitEvent)

struct Driver {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name.
#define MLX_LIKE_DECLARE(function) decltype(&::function) function = nullptr;
  MLX_LIKE_DRIVER_FUNCTIONS(MLX_LIKE_DECLARE)
#undef MLX_LIKE_DECLARE

  /// The newest CUDA that it supports, as 1000 × major + 10 × minor.
  int version = 0;
};

/// Opens and initialises the driver on first use. Throws DeviceError if it is missing or too old,
/// or finds no device.
const Driver& driver();

/// "13.0" for 13000.
std::string version_to_string(int version);

[[noreturn, gnu::cold]] void throw_driver_error(CUresult result, std::string_view call);

/// Unless the call succeeded, throws a DeviceError that names it and the error.
inline void check(CUresult result, std::string_view call) {
  if (result != CUDA_SUCCESS) throw_driver_error(result, call);
}

}  // namespace mlx_like::cuda

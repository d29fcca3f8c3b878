// The driver's entry points. Nothing links libcuda, so the plugin loads on any machine.
#pragma once

#include <string>
#include <string_view>

#include "backend/cuda/driver/toolkit.h"

namespace mlx_like::cuda {

#define MLX_LIKE_DRIVER_FUNCTIONS(X)   \
  X(cuCtxEnablePeerAccess)             \
  X(cuCtxFromGreenCtx)                 \
  X(cuCtxGetCurrent)                   \
  X(cuCtxGetDevice_v2)                 \
  X(cuCtxSetCurrent)                   \
  X(cuDevResourceGenerateDesc)         \
  X(cuDevSmResourceSplitByCount)       \
  X(cuDeviceCanAccessPeer)             \
  X(cuDeviceGet)                       \
  X(cuDeviceGetAttribute)              \
  X(cuDeviceGetCount)                  \
  X(cuDeviceGetDevResource)            \
  X(cuDeviceGetName)                   \
  X(cuDevicePrimaryCtxRetain)          \
  X(cuDeviceTotalMem)                  \
  X(cuEventCreate)                     \
  X(cuEventElapsedTime)                \
  X(cuEventQuery)                      \
  X(cuEventRecord)                     \
  X(cuEventSynchronize)                \
  X(cuFuncGetAttribute)                \
  X(cuFuncGetParamInfo)                \
  X(cuFuncSetAttribute)                \
  X(cuGetErrorName)                    \
  X(cuGetErrorString)                  \
  X(cuGraphAddDependencies)            \
  X(cuGraphAddKernelNode)              \
  X(cuGraphCreate)                     \
  X(cuGraphDestroy)                    \
  X(cuGraphExecDestroy)                \
  X(cuGraphExecKernelNodeSetParams)    \
  X(cuGraphInstantiateWithFlags)       \
  X(cuGraphKernelNodeSetAttribute)     \
  X(cuGraphLaunch)                     \
  X(cuGraphRetainUserObject)           \
  X(cuGreenCtxCreate)                  \
  X(cuGreenCtxDestroy)                 \
  X(cuGreenCtxGetDevResource)          \
  X(cuGreenCtxStreamCreate)            \
  X(cuInit)                            \
  X(cuKernelGetFunction)               \
  X(cuKernelSetAttribute)              \
  X(cuLaunchKernel)                    \
  X(cuLaunchKernelEx)                  \
  X(cuLibraryGetKernel)                \
  X(cuLibraryLoadData)                 \
  X(cuLibraryUnload)                   \
  X(cuMemAdvise)                       \
  X(cuMemAlloc)                        \
  X(cuMemAllocManaged)                 \
  X(cuMemFree)                         \
  X(cuMemFreeHost)                     \
  X(cuMemGetInfo)                      \
  X(cuMemHostRegister)                 \
  X(cuMemHostUnregister)               \
  X(cuMemHostAlloc)                    \
  X(cuMemcpyAsync)                     \
  X(cuMemcpyPeerAsync)                 \
  X(cuMemsetD16Async)                  \
  X(cuMemsetD2D32Async)                \
  X(cuMemsetD32Async)                  \
  X(cuMemsetD8Async)                   \
  X(cuModuleGetFunction)               \
  X(cuModuleLoadData)                  \
  X(cuPointerGetAttributes)            \
  X(cuStreamCreateWithPriority)        \
  X(cuStreamDestroy)                   \
  X(cuStreamGetCaptureInfo)            \
  X(cuStreamGetCtx)                    \
  X(cuStreamGetCtx_v2)                 \
  X(cuStreamGetId)                     \
  X(cuStreamIsCapturing)               \
  X(cuStreamQuery)                     \
  X(cuStreamSynchronize)               \
  X(cuStreamWaitEvent)                 \
  X(cuStreamWaitValue32)               \
  X(cuStreamWaitValue64)               \
  X(cuStreamWriteValue64)              \
  X(cuTensorMapEncodeTiled)            \
  X(cuThreadExchangeStreamCaptureMode) \
  X(cuUserObjectCreate)                \
  X(cuUserObjectRelease)

/// A pointer to each function of that list, under its own name.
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

/// Throws a DeviceError that names the call and the error.
[[noreturn, gnu::cold]] void throw_driver_error(CUresult result, std::string_view call);

/// Unless the call succeeded, throws a DeviceError that names it and the error.
inline void check(CUresult result, std::string_view call) {
  if (result != CUDA_SUCCESS) throw_driver_error(result, call);
}

}  // namespace mlx_like::cuda

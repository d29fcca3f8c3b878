// NCCL's entry points, found at run time. The toolkit has no header for it, so its binary interface
// is declared here.
#pragma once

#include <cuda.h>

#include <climits>
#include <cstddef>

namespace mlx_like::cuda::nccl {

using Comm = struct OpaqueComm*;

enum class Result : int { success = 0, in_progress = 7 };
enum class Op : int { sum = 0, max = 2, min = 3 };
enum class Type : int {
  int8,
  uint8,
  int32,
  uint32,
  int64,
  uint64,
  float16,
  float32,
  float64,
  bfloat16,
};

struct Id {
  char bytes[128];
};

/// That of release 2.28. Other releases read it by its size and version.
struct Config {
  static constexpr int kUnset = INT_MIN;

  size_t size = sizeof(Config);
  unsigned magic = 0xcafebeef;
  unsigned version = 22809;
  /// Only a communicator whose calls do not block can be aborted safely.
  int is_blocking = 0;
  int launch_shape[3] = {kUnset, kUnset, kUnset};
  const char* network = nullptr;
  int sharing[2] = {kUnset, kUnset};
  const char* name = nullptr;
  int tuning[6] = {kUnset, kUnset, kUnset, kUnset, kUnset, kUnset};
};

#define MLX_LIKE_NCCL_FUNCTIONS(X)                                       \
  X(AllGather, const void*, void*, size_t, Type, Comm, CUstream)         \
  X(AllReduce, const void*, void*, size_t, Type, Op, Comm, CUstream)     \
  X(CommAbort, Comm)                                                     \
  X(CommGetAsyncError, Comm, Result*)                                    \
  X(CommInitRankConfig, Comm*, int, Id, int, Config*)                    \
  X(CommSplit, Comm, int, int, Comm*, Config*)                           \
  X(GetUniqueId, Id*)                                                    \
  X(GroupEnd)                                                            \
  X(GroupStart)                                                          \
  X(Recv, void*, size_t, Type, int, Comm, CUstream)                      \
  X(ReduceScatter, const void*, void*, size_t, Type, Op, Comm, CUstream) \
  X(Send, const void*, size_t, Type, int, Comm, CUstream)

struct Api {
#define MLX_LIKE_DECLARE(name, ...) Result (*name)(__VA_ARGS__) = nullptr;
  MLX_LIKE_NCCL_FUNCTIONS(MLX_LIKE_DECLARE)
#undef MLX_LIKE_DECLARE
  const char* (*GetErrorString)(Result) = nullptr;
  const char* (*GetLastError)(Comm) = nullptr;
};

/// Throws DeviceError if the library cannot be had.
const Api& api();

}  // namespace mlx_like::cuda::nccl

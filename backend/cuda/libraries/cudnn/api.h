// cuDNN's entry points. The library is large, so it is opened by the first plan.
#pragma once

#include <cudnn_graph.h>

#include <string>
#include <string_view>

namespace mlx_like::cuda {

#define MLX_LIKE_CUDNN_FUNCTIONS(X) \
  X(cudnnBackendCreateDescriptor)   \
  X(cudnnBackendDestroyDescriptor)  \
  X(cudnnBackendExecute)            \
  X(cudnnBackendFinalize)           \
  X(cudnnBackendGetAttribute)       \
  X(cudnnBackendSetAttribute)       \
  X(cudnnCreate)                    \
  X(cudnnGetErrorString)            \
  X(cudnnGetLastErrorString)        \
  X(cudnnGetVersion)                \
  X(cudnnSetStream)

struct Cudnn {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name.
#define MLX_LIKE_DECLARE(function) decltype(&::function) function = nullptr;
  MLX_LIKE_CUDNN_FUNCTIONS(MLX_LIKE_DECLARE)
#undef MLX_LIKE_DECLARE

  std::string path;
};

/// Throws DeviceError if the library cannot be had.
const Cudnn& cudnn();

/// What cuDNN says of this thread's last failure.
std::string last_cudnn_error();

/// Unless the call succeeded, throws an error that names it and gives cuDNN's own words.
void check(cudnnStatus_t status, std::string_view call);

}  // namespace mlx_like::cuda

#include "backend/cuda/libraries/nccl/library.h"

#include "backend/cuda/driver/library.h"

namespace mlx_like::cuda::nccl {
namespace {

Api open_api() {
  const Library library = Library::from_toolkit("libnccl.so.2");
  Api api;
#define MLX_LIKE_FIND(name, ...) library.find("nccl" #name, api.name);
  MLX_LIKE_NCCL_FUNCTIONS(MLX_LIKE_FIND)
  MLX_LIKE_FIND(GetErrorString)
  MLX_LIKE_FIND(GetLastError)
#undef MLX_LIKE_FIND
  return api;
}

}  // namespace

const Api& api() {
  static const Api opened = open_api();
  return opened;
}

}  // namespace mlx_like::cuda::nccl

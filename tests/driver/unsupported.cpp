// The entry points that driver.cpp does not define.
#include "backend/cuda/driver/api.h"
#include "backend/cuda/driver/library.h"

#define MLX_LIKE_REFUSE(function)                                            \
  [[gnu::weak]] CUresult refuse_##function() asm(MLX_LIKE_SYMBOL(function)); \
  CUresult refuse_##function() { return CUDA_ERROR_NOT_SUPPORTED; }
MLX_LIKE_DRIVER_FUNCTIONS(MLX_LIKE_REFUSE)

// CUDA's driver API, or else an error that says how to get it.
#pragma once

#if !__has_include(<cuda.h>)
#error "mlx_like::cuda needs CUDA 13's cuda.h. Use: find_package(mlx_like COMPONENTS cuda)"
#endif

#include <cuda.h>

#if CUDA_VERSION < 13000
#error "mlx_like::cuda needs CUDA 13, but this cuda.h is older. Set CUDAToolkit_ROOT to name it."
#endif

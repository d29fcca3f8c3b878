// The Metal Shading Language's standard library and keywords, for `fast::metal_kernel` alone.
//
// Namespace msl stands for Metal's global scope, and the user's text goes into it. There our float4
// and exp hide CUDA's. What a header cannot supply is rewritten by ops/kernels/metal_syntax.h.
#pragma once

#include "backend/cuda/kernels/metal/atomics.cuh"
#include "backend/cuda/kernels/metal/geometry.cuh"
#include "backend/cuda/kernels/metal/integers.cuh"
#include "backend/cuda/kernels/metal/limits.cuh"
#include "backend/cuda/kernels/metal/math.cuh"
#include "backend/cuda/kernels/metal/matrices.cuh"
#include "backend/cuda/kernels/metal/mlx_names.cuh"
#include "backend/cuda/kernels/metal/simd_group.cuh"
#include "backend/cuda/kernels/metal/simd_matrix.cuh"
#include "backend/cuda/kernels/metal/threads.cuh"

// For `::metal::exp` and `metal::float4`.
namespace metal = mlx_like::msl::metal;
namespace mlx_like::msl::metal {
using namespace msl;
}

// CUDA's pointers reach every address space. A variable in threadgroup memory is rewritten.
#define device
#define thread
#define threadgroup
#define constant const
#define _threadgroup_variable __shared__ __align__(16)

#define METAL_FUNC __forceinline__
#define __METAL_VERSION__ 310

// A second const, which `const constant` gives; Metal's attributes; and clang's pragmas.
#pragma nv_diag_suppress 83, 1097, 161

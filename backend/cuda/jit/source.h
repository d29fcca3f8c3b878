// The text of kernels. It only names what the headers in kernels/ define.
#pragma once

#include <string>

#include "backend/cuda/jit/variant.h"
#include "mlx_like/runtime/program.h"

namespace mlx_like::cuda {

/// Every source defines one kernel, of this name.
inline constexpr const char* kKernelName = "mlx_like_kernel";

/// The kernel takes FusedParameters.
std::string fused_source(const Program& program, const Profile& profile, const Variant& variant);

}  // namespace mlx_like::cuda

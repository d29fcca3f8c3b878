#pragma once

#include <string>

#include "mlx_like/runtime/step.h"

namespace mlx_like::cuda {

/// The kernels of kernels/scatter, which give their parameters.
std::string sort_runs_source();
std::string merge_runs_source();
std::string scatter_source(Combine combine, Dtype dtype);

}  // namespace mlx_like::cuda

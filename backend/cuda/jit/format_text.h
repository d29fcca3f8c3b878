#pragma once

#include <string>

#include "mlx_like/base/dtype.h"
#include "mlx_like/base/scalar_quantization.h"

namespace mlx_like::cuda {

/// The type of kernels/projection/weights.cuh that reads this format into this dtype.
std::string format_type(WeightFormat format, Dtype dtype);

}  // namespace mlx_like::cuda

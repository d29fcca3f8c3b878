#pragma once

#include "mlx_like/base/numeric_types.h"

namespace mlx_like::cuda {

struct ClearParameters {
  uint64_t* words;
  int64_t count;
};

}  // namespace mlx_like::cuda

// Views with any strides.
#pragma once

#include "mlx_like/array/array.h"

namespace mlx_like {

/// Element (i, j, …) is the one at `offset + i * strides[0] + j * strides[1] + …` in the row-major
/// order of `a`. Strides may be zero or negative, and may overlap. Reaching outside `a` throws.
array as_strided(const array& a, const Shape& shape, const Strides& strides, int64_t offset,
                 StreamOrDevice s = {});

}  // namespace mlx_like

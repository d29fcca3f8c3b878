#pragma once

#include "mlx_like/array/array.h"
#include "mlx_like/runtime/action.h"
#include "mlx_like/runtime/memory/buffer.h"

namespace mlx_like {

/// An array over elements that lie in a buffer.
array wrap(BufferRef buffer, const Tensor& elements);

/// The lowest and highest position, from the origin, of any element. There must be some.
std::pair<int64_t, int64_t> span_of(const Shape& shape, const Strides& strides);

}  // namespace mlx_like

#pragma once

#include "mlx_like/graph/primitive.h"

namespace mlx_like::primitives {

/// A sum over its count, in its input's dtype, which is float32 or wider. It has a sum's
/// attributes. It is a primitive since it must be right where that sum overflows.
inline constexpr Primitive mean{"mean", Primitive::Kind::reduce};

}  // namespace mlx_like::primitives

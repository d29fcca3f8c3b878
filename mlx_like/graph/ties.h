// Primitives that change no value, and only say when work is done.
#pragma once

#include "mlx_like/graph/primitive.h"

namespace mlx_like::primitives {

/// An alias whose other inputs are computed too, although nothing may read them.
inline constexpr Primitive dependent{"depends", Primitive::Kind::alias};

/// A junction whose inputs are stored. No later work joins the kernels that come before it.
inline constexpr Primitive barrier{"barrier", Primitive::Kind::junction};

}  // namespace mlx_like::primitives

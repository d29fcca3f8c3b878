// What the root of a sum of squares needs to be right wherever its dtype can hold it.
#pragma once

#include "mlx_like/array/array.h"

namespace mlx_like::roots {

/// A power of two that brings the magnitudes along these axes, which stay, to a sum near 1. Scaling
/// by it is exact, and keeps the squares in range. It is real, and has no gradient.
array balancing_factor(const array& x, AxisMask axes, StreamOrDevice s);

/// The root of a sum of powers. Its slope at zero is zero, where the root's own is infinite.
array root(const array& total, double degree, StreamOrDevice s);

}  // namespace mlx_like::roots

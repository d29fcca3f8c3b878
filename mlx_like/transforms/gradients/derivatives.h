#pragma once

#include <optional>

#include "mlx_like/array/array.h"

namespace mlx_like {

/// `g` times the derivative of the elementwise node `y` with respect to one operand, or nothing if
/// that is zero everywhere. No conjugate is taken, and the ops run on the default stream.
/// For a half dtype the result may be float32.
std::optional<array> times_derivative(const array& y, size_t operand, const array& g);

}  // namespace mlx_like

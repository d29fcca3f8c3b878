// A weak scalar that lies outside the normal range of the floating dtype that it takes. Its literal
// has the rounded bits like any other, and the number itself, as a double, in a second parameter.
// An op that meets one computes in a dtype that can hold it, and rounds the result instead.
#pragma once

#include <optional>

#include "mlx_like/array/array.h"

namespace mlx_like::nodes {

/// A literal of this floating dtype, which remembers the number if that is out of its range.
array weak_literal(double value, Dtype dtype);

/// The number that such a literal remembers, and nothing for any other array.
std::optional<double> remembered_value(const array& a);

/// The dtype in which to compute with this operand: its own, unless it remembers a number.
Dtype dtype_to_hold(const array& a);

}  // namespace mlx_like::nodes

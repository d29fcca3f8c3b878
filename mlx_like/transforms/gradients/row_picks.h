// A gather that picks one element of each row, as a cross-entropy does. Its cotangent is a
// comparison, which fuses with its neighbours, instead of a scatter into stored zeros.
#pragma once

#include <optional>

#include "mlx_like/array/array.h"

namespace mlx_like {

/// The axis of the source along which the rows lie, if the gather is seen to be such a one.
std::optional<size_t> axis_of_row_picks(const Node& gather);

/// The source's cotangent, from that of the gather `picked`. A bad index spoils it.
array spread_over_rows(const array& picked, size_t axis, const array& g);

}  // namespace mlx_like

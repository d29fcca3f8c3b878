// A look at the plan of an evaluation.
#pragma once

#include <string>
#include <vector>

#include "mlx_like/array/array.h"

namespace mlx_like {

/// What evaluating the arrays would do: each segment with its stream and kernels, the transfers,
/// and the edges between streams. It runs nothing and changes nothing. The text is for people.
std::string explain(const std::vector<array>& outputs);

}  // namespace mlx_like

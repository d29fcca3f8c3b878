// The shape of a kernel of strips, and how its blocks share the columns.
#pragma once

#include <optional>

#include "backend/cuda/routines/projection/families.h"

namespace mlx_like::cuda::projection {

/// Nothing, if the epilogue reduces more products than a block has room for.
std::optional<Choice> choose_strips(const Job& job, const Machine& machine);

}  // namespace mlx_like::cuda::projection

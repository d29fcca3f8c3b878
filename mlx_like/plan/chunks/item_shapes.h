#pragma once

#include <vector>

#include "mlx_like/plan/lower/flatten.h"

namespace mlx_like::plan {

/// The shape that lowering will give each item's value. It adds no guard that lowering would not.
std::vector<Syms> shapes_of(const std::vector<Item>& items, Symbols& symbols);

}  // namespace mlx_like::plan

// The functions that transforms take and return. Each result may be transformed again.
#pragma once

#include <functional>
#include <vector>

#include "mlx_like/array/array.h"

namespace mlx_like {

/// From any number of arrays to any number.
using Function = std::function<std::vector<array>(const std::vector<array>&)>;
/// From one array to one.
using UnaryFunction = std::function<array(const array&)>;
/// From any number of arrays to one, such as a loss.
using ScalarFunction = std::function<array(const std::vector<array>&)>;

}  // namespace mlx_like

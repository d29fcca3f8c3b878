// The functions that transforms take and return. Each result may be transformed again.
#pragma once

#include <functional>
#include <vector>

#include "mlx_like/array/array.h"

namespace mlx_like {

using Function = std::function<std::vector<array>(const std::vector<array>&)>;
using UnaryFunction = std::function<array(const array&)>;
using ScalarFunction = std::function<array(const std::vector<array>&)>;

}  // namespace mlx_like

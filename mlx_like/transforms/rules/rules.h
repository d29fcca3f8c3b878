#pragma once

#include "mlx_like/transforms/routine_rules.h"

namespace mlx_like {}  // namespace mlx_like

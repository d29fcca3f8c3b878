#pragma once

#include <concepts>
#include <vector>

#include "mlx_like/array/array.h"

namespace mlx_like {

/// Queues the work that these arrays need, and returns without waiting for any of it.
void async_eval(const std::vector<array>& outputs);

/// Computes the arrays and waits for all of them. If any failed, it throws the first failure.
void eval(const std::vector<array>& outputs);

template <std::same_as<array>... Arrays>
void async_eval(const Arrays&... outputs) {
  async_eval(std::vector<array>{outputs...});
}

template <std::same_as<array>... Arrays>
void eval(const Arrays&... outputs) {
  eval(std::vector<array>{outputs...});
}

}  // namespace mlx_like

// Computing arrays, with or without waiting.
#pragma once

#include <concepts>
#include <exception>
#include <functional>
#include <vector>

#include "mlx_like/array/array.h"
#include "mlx_like/runtime/backlog.h"

namespace mlx_like {

/// Queues the work that these arrays need, and returns without waiting for any of it. It does wait
/// for a stream that has more than kMaxBacklog earlier tasks, and until the work of a stream that
/// another framework uses is with the driver.
void async_eval(const std::vector<array>& outputs);

/// `async_eval` without those two waits, which are left in the result. For a caller that has a lock
/// to release before it may block.
[[nodiscard]] Backlog queue_work(const std::vector<array>& outputs);

/// `async_eval`, and then a call of `callback` once every array is computed or has failed, with the
/// first failure or null. One thread of the runtime makes all such calls, so they should be brief.
void when_ready(const std::vector<array>& outputs,
                std::function<void(std::exception_ptr)> callback);

/// Computes the arrays and waits for all of them. If any failed, it throws the first failure.
void eval(const std::vector<array>& outputs);

/// `async_eval` of the arguments.
template <std::same_as<array>... Arrays>
void async_eval(const Arrays&... outputs) {
  async_eval(std::vector<array>{outputs...});
}

/// `eval` of the arguments. A temporary among them keeps the other temporaries of its statement
/// alive, so those are stored and not fused away: name a result first.
template <std::same_as<array>... Arrays>
void eval(const Arrays&... outputs) {
  eval(std::vector<array>{outputs...});
}

}  // namespace mlx_like

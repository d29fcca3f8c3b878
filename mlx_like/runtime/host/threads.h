#pragma once

#include <chrono>
#include <functional>
#include <string>

namespace mlx_like {

/// The runtime's helper threads end after this long with nothing to do, and start again on demand.
inline constexpr std::chrono::seconds kIdleThreadLife{1};

/// Starts a detached thread of the runtime's own, which leaves signals to the user's threads.
void start_thread(std::string name, std::function<void()> body);

}  // namespace mlx_like

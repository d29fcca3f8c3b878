// A test that hangs ends the process, with its name and a report on the streams. Each test case has
// MLX_LIKE_TEST_PATIENCE seconds, 60 by default.
#pragma once

#include <cstdint>
#include <string>

namespace mlx_like::testing {

/// Starts the time anew, and names what is now running.
void watch(std::string what);

/// The number in an environment variable.
uint64_t setting(const char* name, uint64_t otherwise);

}  // namespace mlx_like::testing

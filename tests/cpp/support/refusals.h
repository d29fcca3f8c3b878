#pragma once

#include <string>

#include "mlx_like/base/error.h"

namespace mlx_like::testing {

/// What the step that was refused needs at once; zero if the error tells of no step.
inline size_t bytes_needed(const OutOfMemory& error) {
  const std::string message = error.what();
  const size_t end = message.find(" bytes at once");
  return end == std::string::npos ? 0 : std::stoull(message.substr(message.rfind(' ', end - 1)));
}

}  // namespace mlx_like::testing

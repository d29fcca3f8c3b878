#pragma once

#include <cstdint>

namespace mlx_like::plan {

/// Where the roots will be read. A small one for the host is written there directly.
enum class Destination : uint8_t { anywhere, host };

}  // namespace mlx_like::plan

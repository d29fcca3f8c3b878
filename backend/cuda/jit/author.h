#pragma once

#include <cstdint>

namespace mlx_like::cuda {

/// Who wrote a source, which decides the compiler's options and how its errors read.
enum class Author : uint8_t { generator, user };

}  // namespace mlx_like::cuda

#pragma once

#include <string>
#include <string_view>

namespace mlx_like::fast {

/// Declares WARP_SIZE and the other names that a `cuda_kernel` has under MLX, but only those that
/// the text uses and does not declare itself.
std::string predefined_names(std::string_view source, std::string_view header);

}  // namespace mlx_like::fast

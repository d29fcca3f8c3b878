// Products in which both operands are quantized, in the mode "nvfp4", "mxfp4" or "mxfp8".
#pragma once

#include <optional>
#include <string_view>

#include "mlx_like/array/array.h"

namespace mlx_like {

/// x wᵀ, in the dtype of x, after both have been rounded as `quantize` rounds them. `w` is a
/// floating matrix, or a packed one with its `scales`. Derivatives pass straight through the
/// rounding. "nvfp4" takes a global scale for both operands or for neither.
array qqmm(const array& x, const array& w, const std::optional<array>& scales = {},
           std::optional<int> group_size = {}, std::optional<int> bits = {},
           std::string_view mode = "nvfp4", const std::optional<array>& global_scale_x = {},
           const std::optional<array>& global_scale_w = {}, StreamOrDevice s = {});

/// The same for the matrices that the indices pick, as in `gather_mm`. The global scale of `w` has
/// one element, or one for each matrix.
array gather_qqmm(const array& x, const array& w, const std::optional<array>& scales = {},
                  const std::optional<array>& lhs_indices = {},
                  const std::optional<array>& rhs_indices = {}, std::optional<int> group_size = {},
                  std::optional<int> bits = {}, std::string_view mode = "nvfp4",
                  const std::optional<array>& global_scale_x = {},
                  const std::optional<array>& global_scale_w = {}, bool sorted_indices = false,
                  StreamOrDevice s = {});

}  // namespace mlx_like

// Products whose weights are quantized, gathered, masked or cut into segments. They take real
// floating dtypes, and sum in float32 or wider.
#pragma once

#include <optional>
#include <string_view>

#include "mlx_like/array/array.h"

namespace mlx_like {

/// x times what `dequantize` would give, or its transpose. Leading axes broadcast.
array quantized_matmul(const array& x, const array& w, const array& scales,
                       const std::optional<array>& biases = {}, bool transpose = true,
                       std::optional<int> group_size = {}, std::optional<int> bits = {},
                       std::string_view mode = "affine", StreamOrDevice s = {});

/// The products of the matrices that the indices pick, which count through all leading axes in
/// row-major order. Absent indices keep their operand's leading axes, and the two sides broadcast.
/// An index out of range throws IndexError when the result is read. Equal indices share their work
/// in any order, so `sorted_indices` changes nothing.
array gather_mm(const array& a, const array& b, const std::optional<array>& lhs_indices = {},
                const std::optional<array>& rhs_indices = {}, bool sorted_indices = false,
                StreamOrDevice s = {});

/// The same for quantized weights. A global scale has one element for each matrix.
array gather_qmm(const array& x, const array& w, const array& scales,
                 const std::optional<array>& biases = {},
                 const std::optional<array>& lhs_indices = {},
                 const std::optional<array>& rhs_indices = {}, bool transpose = true,
                 std::optional<int> group_size = {}, std::optional<int> bits = {},
                 std::string_view mode = "affine", const std::optional<array>& global_scale = {},
                 bool sorted_indices = false, StreamOrDevice s = {});

/// a b, where each square block of the result, of `a` and of `b` is multiplied by one element of
/// that mask. A block whose element is zero counts as zeros, whatever it holds.
array block_masked_mm(const array& a, const array& b, int block_size = 64,
                      const std::optional<array>& mask_out = {},
                      const std::optional<array>& mask_lhs = {},
                      const std::optional<array>& mask_rhs = {}, StreamOrDevice s = {});

/// a[:, first:last] b[first:last] for each (first, last) in the last axis of `segments`.
array segmented_mm(const array& a, const array& b, const array& segments, StreamOrDevice s = {});

}  // namespace mlx_like

// Weights in a few bits each.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "mlx_like/array/array.h"

namespace mlx_like {

// Weights are quantized in groups along their last axis, and their codes packed into uint32.
//
//   mode      group size     bits               a weight is
//   "affine"  32, [64], 128  1 to 6, 8; or [4]  scale · code + bias
//   "mxfp4"   32             4                  e2m1 times an e8m0 scale
//   "mxfp8"   32             8                  e4m3 times an e8m0 scale
//   "nvfp4"   16             4                  e2m1 times an e4m3 scale
//
// "nvfp4" may have a float32 global scale, usually the largest magnitude of the whole matrix.

/// {packed weights, scales}, and in the affine mode the biases.
std::vector<array> quantize(const array& w, std::optional<int> group_size = {},
                            std::optional<int> bits = {}, std::string_view mode = "affine",
                            const std::optional<array>& global_scale = {}, StreamOrDevice s = {});

/// The dtype is by default that of affine scales and biases, and else bfloat16.
array dequantize(const array& w, const array& scales, const std::optional<array>& biases = {},
                 std::optional<int> group_size = {}, std::optional<int> bits = {},
                 std::string_view mode = "affine", const std::optional<array>& global_scale = {},
                 std::optional<Dtype> dtype = {}, StreamOrDevice s = {});

/// The uint8 codes of the nearest e4m3 numbers. Magnitudes above 448 become 448.
array to_fp8(const array& x, StreamOrDevice s = {});
/// The numbers that such codes stand for.
array from_fp8(const array& x, Dtype dtype = bfloat16, StreamOrDevice s = {});

}  // namespace mlx_like

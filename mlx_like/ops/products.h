// Products of dense matrices and vectors.
#pragma once

#include <vector>

#include "mlx_like/array/array.h"

namespace mlx_like {

/// The product of the matrices in the last two axes; the other axes broadcast. A vector acts as a
/// row on the left and a column on the right. At least one operand must be floating or complex.
array matmul(const array& a, const array& b, StreamOrDevice s = {});

/// The same at the same speed, but the sums of a half dtype are not rounded, and come as float32.
array wide_matmul(const array& a, const array& b, StreamOrDevice s = {});

/// alpha (a b) + beta c, rounded once, where `c` broadcasts to the product's shape. If beta is 0,
/// `c` is not read.
array addmm(const array& c, const array& a, const array& b, double alpha = 1, double beta = 1,
            StreamOrDevice s = {});

/// Sums products over the last axis of each.
array inner(const array& a, const array& b, StreamOrDevice s = {});
/// The matrix of all products of the flattened arrays' elements.
array outer(const array& a, const array& b, StreamOrDevice s = {});

/// Sums products over pairs of axes: those given, or the last `count` of a and the first of b.
array tensordot(const array& a, const array& b, const std::vector<int>& axes_a,
                const std::vector<int>& axes_b, StreamOrDevice s = {});
array tensordot(const array& a, const array& b, int count = 2, StreamOrDevice s = {});

}  // namespace mlx_like

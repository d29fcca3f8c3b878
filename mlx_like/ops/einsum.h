// Einstein summation, and the contractions that have names of their own.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "mlx_like/array/array.h"

namespace mlx_like {

/// Sums products over the letters that the output lacks, as in "bij,bjk->bik". Without "->", the
/// output has the letters that appear once, in alphabetical order. "..." stands for any number of
/// axes, a letter repeated in one operand takes a diagonal, and extents of 1 broadcast.
array einsum(const std::string& subscripts, const std::vector<array>& operands,
             StreamOrDevice s = {});

/// The order in which `einsum` contracts, and an account of its cost. Each step names positions in
/// the list of operands, removes them, and appends their product.
std::pair<std::vector<std::vector<int>>, std::string> einsum_path(
    const std::string& subscripts, const std::vector<array>& operands);

/// The sum of conj(a) b over one axis, which is counted in each operand and has one extent in both.
array vecdot(const array& a, const array& b, int axis = -1, StreamOrDevice s = {});

/// The Kronecker product: a copy of `b` for each element of `a`, scaled by it.
array kron(const array& a, const array& b, StreamOrDevice s = {});

/// Exchanges the last two axes.
array matrix_transpose(const array& a, StreamOrDevice s = {});

/// How many elements are not zero, as int32.
array count_nonzero(const array& a, const std::vector<int>& axes, bool keepdims = false,
                    StreamOrDevice s = {});
array count_nonzero(const array& a, int axis, bool keepdims = false, StreamOrDevice s = {});
array count_nonzero(const array& a, bool keepdims = false, StreamOrDevice s = {});

}  // namespace mlx_like

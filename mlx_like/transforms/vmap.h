// Mapping a function over an axis.
#pragma once

#include <functional>
#include <vector>

#include "mlx_like/transforms/function.h"

namespace mlx_like {

/// In place of an axis: the array is the same for every example.
inline constexpr int kUnmapped = -1;

/// A function that applies `function` to each slice of its inputs along `in_axes`, all at once, and
/// stacks the results along `out_axes`. An empty list means axis 0 for every array. The function
/// is called once, and cannot evaluate what depends on a mapped input.
Function vmap(Function function, std::vector<int> in_axes = {}, std::vector<int> out_axes = {});
UnaryFunction vmap(UnaryFunction function, int in_axis = 0, int out_axis = 0);

/// From two arrays to one.
using BinaryFunction = std::function<array(const array&, const array&)>;
/// `vmap` of such a function.
BinaryFunction vmap(BinaryFunction function, int in_axis_a = 0, int in_axis_b = 0,
                    int out_axis = 0);

/// One call of such a function. `out_axes` is read only after `function` has returned.
std::vector<array> call_mapped(const Function& function, const std::vector<array>& inputs,
                               const std::vector<int>& in_axes, const std::vector<int>& out_axes);

}  // namespace mlx_like

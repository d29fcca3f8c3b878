#pragma once

#include <vector>

#include "python/src/binding/argument.h"

namespace mlx_like::python {

/// An axis for each array of a tree, counted from the front, or kUnmapped. `axes` is a tree of ints
/// and None that may end early, where one stands for a whole branch. The arrays count as having
/// `added` more axes.
std::vector<int> axes_for(Argument axes, nb::handle tree, int added = 0);

}  // namespace mlx_like::python

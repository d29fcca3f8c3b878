// A program's own function as a lazy op.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "mlx_like/array/array.h"

namespace mlx_like {

/// Gets the inputs as computed arrays on the host, and returns one array for each output.
using HostFunction = std::function<std::vector<array>(const std::vector<array>& inputs)>;

/// Calls a function in the middle of a graph, on a CPU stream's thread: the default CPU stream's
/// unless another is given. The results are lazy, and the function runs once, when the first of
/// them is needed. They must have the given shapes, and are converted to the given dtypes.
///
/// Its exception reaches whoever reads the results. It may evaluate other arrays; a wait for one
/// that cannot be computed before the function returns throws. It has no gradient.
std::vector<array> host_call(HostFunction function, const std::vector<array>& inputs,
                             const std::vector<Shape>& output_shapes,
                             const std::vector<Dtype>& output_dtypes, StreamOrDevice s = {},
                             std::string name = "host_call");

}  // namespace mlx_like

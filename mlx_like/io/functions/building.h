// From a named graph to arrays.
#pragma once

#include <vector>

#include "mlx_like/array/array.h"
#include "mlx_like/io/functions/named_graph.h"

namespace mlx_like::functions {

/// Throws a std::logic_error unless each op takes its inputs, and gives what the graph says.
void check(const Graph& graph, const std::vector<array>& constants);

/// The outputs of a graph that has been checked, for arguments that its signature serves.
std::vector<array> build(const Graph& graph, const std::vector<array>& constants,
                         std::vector<array> arguments);

}  // namespace mlx_like::functions

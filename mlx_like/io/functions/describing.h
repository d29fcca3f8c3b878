// From a function to its named graph.
#pragma once

#include <vector>

#include "mlx_like/io/functions/named_graph.h"
#include "mlx_like/transforms/function.h"

namespace mlx_like::functions {

/// Calls the function on placeholders. The arrays that it captures join `constants`, unless they
/// are there already or it throws.
Graph describe(const Function& function, const Signature& signature, bool is_shapeless,
               std::vector<array>& constants);

}  // namespace mlx_like::functions

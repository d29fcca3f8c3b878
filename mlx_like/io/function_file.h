// The file of an exported function: safetensors, whose tensors are the constants by number, and
// whose metadata have the graphs in JSON.
#pragma once

#include <string>
#include <vector>

#include "mlx_like/array/array.h"
#include "mlx_like/io/functions/named_graph.h"

namespace mlx_like::functions {

struct FunctionFile {
  /// Null if no graph serves such a call.
  const Graph* graph_for(const Signature& call) const;

  bool is_shapeless = false;
  std::string metadata = {};
  std::vector<Graph> graphs = {};
  std::vector<array> constants = {};
};

void write_file(const std::string& path, const FunctionFile& file);

/// It checks the form of the graphs, but not their ops.
FunctionFile read_file(const std::string& path);

}  // namespace mlx_like::functions

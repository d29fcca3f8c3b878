// The GGUF format of llama.cpp. Loads, saves and their errors are as in npy.h.
#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <utility>
#include <variant>
#include <vector>

#include "mlx_like/array/array.h"
#include "mlx_like/io/bytes.h"

namespace mlx_like {

/// A value of a file's metadata. An array has one axis or none, and the empty state is never saved.
using GGUFMetaData = std::variant<std::monostate, array, std::string, std::vector<std::string>>;

/// A file's arrays by name, and its metadata.
using GGUFLoad = std::pair<std::unordered_map<std::string, array>,
                           std::unordered_map<std::string, GGUFMetaData>>;

/// A matrix NAME.weight in Q4_0, Q4_1, Q8_0 or MXFP4 stays quantized: it loads as `quantize` gives
/// it for groups of 32, beside NAME.scales and, if affine, NAME.biases. Every other quantized
/// tensor loads as float16.
GGUFLoad load_gguf(const std::string& path, StreamOrDevice s = {});
GGUFLoad load_gguf(const std::shared_ptr<const Reader>& file, StreamOrDevice s = {});

/// Computes the arrays, which are signed integers or real floats, and writes them with the
/// metadata.
void save_gguf(const std::string& path, const std::unordered_map<std::string, array>& arrays,
               const std::unordered_map<std::string, GGUFMetaData>& metadata = {});
void save_gguf(Writer& file, const std::unordered_map<std::string, array>& arrays,
               const std::unordered_map<std::string, GGUFMetaData>& metadata = {});

}  // namespace mlx_like

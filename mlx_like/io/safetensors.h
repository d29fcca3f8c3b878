#pragma once

#include <string>
#include <unordered_map>
#include <utility>

#include "mlx_like/array/array.h"

namespace mlx_like {

/// A file's arrays by name, and its metadata.
using SafetensorsLoad =
    std::pair<std::unordered_map<std::string, array>, std::unordered_map<std::string, std::string>>;

/// Reads the whole file into host memory before it returns, so the file may then change.
///
/// A file that cannot be read is a std::runtime_error. A malformed one is a std::invalid_argument,
/// thrown before any array is allocated. The header may have at most 100,000,000 bytes, and nest no
/// deeper than the format does. The 8-bit float formats load as their bits, in uint8.
SafetensorsLoad load_safetensors(const std::string& path);

}  // namespace mlx_like

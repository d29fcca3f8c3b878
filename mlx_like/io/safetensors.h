// The safetensors format. Loads, saves and their errors are as in npy.h.
#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <utility>

#include "mlx_like/array/array.h"
#include "mlx_like/io/bytes.h"

namespace mlx_like {

/// The free text of a file's header.
using SafetensorsMetadata = std::unordered_map<std::string, std::string>;

/// A file's arrays by name, and its metadata.
using SafetensorsLoad = std::pair<std::unordered_map<std::string, array>, SafetensorsMetadata>;

/// The header may have at most 100,000,000 bytes, and nest no deeper than the format does. The
/// float formats of up to 8 bits load as their bytes, in uint8.
SafetensorsLoad load_safetensors(const std::string& path);

/// The same for a device of one's choice, and for a Reader. The name is another because programs
/// pass `load_safetensors` as a value, to std::async for one, which an overload would break.
SafetensorsLoad read_safetensors(const std::string& path, StreamOrDevice s = {});
SafetensorsLoad read_safetensors(const std::shared_ptr<const Reader>& file, StreamOrDevice s = {});

/// Computes the arrays, and writes them with the metadata.
void save_safetensors(const std::string& path, const std::unordered_map<std::string, array>& arrays,
                      const SafetensorsMetadata& metadata = {});
void save_safetensors(Writer& file, const std::unordered_map<std::string, array>& arrays,
                      const SafetensorsMetadata& metadata = {});

}  // namespace mlx_like

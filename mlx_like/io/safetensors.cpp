#include "mlx_like/io/safetensors.h"

#include <bit>
#include <span>

#include "mlx_like/io/safetensors_header.h"

namespace mlx_like {

static_assert(std::endian::native == std::endian::little, "The file's bytes are used as they are.");

SafetensorsLoad load_safetensors(const std::string& path) {
  const InputFile file(path);
  safetensors::Header header = safetensors::read_header(file);
  SafetensorsLoad loaded;
  loaded.second = std::move(header.metadata);
  for (const safetensors::Entry& entry : header.entries) {
    const auto fill = [&](void* memory) {
      const std::span bytes(static_cast<uint8_t*>(memory), entry.end - entry.begin);
      file.read(header.data_start + entry.begin, memory, bytes.size());
      if (entry.dtype != bool_) return;
      for (uint8_t& byte : bytes) byte = byte != 0 ? 1 : 0;
    };
    loaded.first.emplace(entry.name, array::from_writer(entry.shape, entry.dtype, fill));
  }
  return loaded;
}

}  // namespace mlx_like

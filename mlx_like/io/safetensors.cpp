#include "mlx_like/io/safetensors.h"

#include <algorithm>

#include "mlx_like/array/eval.h"
#include "mlx_like/io/file.h"
#include "mlx_like/io/safetensors_header.h"
#include "mlx_like/io/tensors.h"

namespace mlx_like {

SafetensorsLoad load_safetensors(const std::string& path) { return read_safetensors(path); }

SafetensorsLoad read_safetensors(const std::string& path, StreamOrDevice s) {
  return read_safetensors(open_file(path), s);
}

SafetensorsLoad read_safetensors(const std::shared_ptr<const Reader>& file, StreamOrDevice s) {
  const Device device = to_stream(s).device;
  safetensors::Header header = safetensors::read_header(*file);
  std::unordered_map<std::string, array> arrays;
  for (const safetensors::Entry& entry : header.entries) {
    const StoredTensor tensor{entry.dtype, entry.shape, header.data_start + entry.begin};
    arrays.emplace(entry.name, load_tensor(file, tensor, device, arrays.size()));
  }
  return {std::move(arrays), std::move(header.metadata)};
}

void save_safetensors(const std::string& path, const std::unordered_map<std::string, array>& arrays,
                      const SafetensorsMetadata& metadata) {
  replace_file("save_safetensors", path, ".safetensors",
               [&](Writer& file) { save_safetensors(file, arrays, metadata); });
}

void save_safetensors(Writer& file, const std::unordered_map<std::string, array>& arrays,
                      const SafetensorsMetadata& metadata) {
  std::vector<safetensors::Entry> entries;
  entries.reserve(arrays.size());
  for (const auto& [name, value] : arrays) entries.push_back({name, value.dtype(), value.shape()});
  // With the widest elements first, every tensor is aligned.
  std::ranges::sort(entries, [](const safetensors::Entry& a, const safetensors::Entry& b) {
    if (size_of(a.dtype) == size_of(b.dtype)) return a.name < b.name;
    return size_of(a.dtype) > size_of(b.dtype);
  });
  std::vector<array> values;
  uint64_t end = 0;
  for (safetensors::Entry& entry : entries) {
    entry.begin = end;
    entry.end = end += values.emplace_back(arrays.at(entry.name)).nbytes();
  }

  const std::string header = safetensors::header_for(entries, metadata);
  eval(values);
  file.write(header.data(), header.size());
  for (const array& value : values) write_elements(value, file);
}

}  // namespace mlx_like

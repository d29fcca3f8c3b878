#include "mlx_like/io/gguf.h"

#include <algorithm>
#include <cstring>
#include <unordered_set>

#include "mlx_like/array/eval.h"
#include "mlx_like/base/error.h"
#include "mlx_like/io/file.h"
#include "mlx_like/io/gguf_header.h"
#include "mlx_like/io/tensors.h"

namespace mlx_like {
namespace {

using gguf::Entry;
using gguf::Part;

constexpr std::string_view kWeight = "weight";

/// The elements of one part of a tensor, which are made from its blocks as they are read.
class PartReader final : public Reader {
 public:
  PartReader(std::shared_ptr<const Reader> file, uint64_t data_start, const Entry& entry, Part part)
      : Reader(file->name(),
               entry.bytes() / entry.type->block_bytes * part.count * size_of(part.dtype)),
        file_(std::move(file)),
        start_(data_start + entry.offset),
        block_bytes_(entry.type->block_bytes),
        part_(part) {}

  bool is_lasting() const override { return file_->is_lasting(); }

  void read(uint64_t offset, void* to, uint64_t bytes) const override {
    if (part_.extract == nullptr) return file_->read(start_ + offset, to, bytes);
    const uint64_t made_bytes = part_.count * size_of(part_.dtype);
    std::vector<uint8_t> blocks;
    std::vector<uint8_t> made;
    for (uint64_t done = 0; done < bytes;) {
      const uint64_t first = (offset + done) / made_bytes;
      const uint64_t skipped = (offset + done) % made_bytes;
      const uint64_t count = std::min(kBlocksAtOnce, (skipped + bytes - done - 1) / made_bytes + 1);
      blocks.resize(count * block_bytes_);
      made.resize(count * made_bytes);
      file_->read(start_ + first * block_bytes_, blocks.data(), blocks.size());
      for (uint64_t i = 0; i < count; ++i) {
        part_.extract(&blocks[i * block_bytes_], &made[i * made_bytes]);
      }
      const uint64_t taken = std::min(made.size() - skipped, bytes - done);
      std::memcpy(static_cast<uint8_t*>(to) + done, &made[skipped], taken);
      done += taken;
    }
  }

 private:
  static constexpr uint64_t kBlocksAtOnce = 2048;

  std::shared_ptr<const Reader> file_;
  uint64_t start_;
  uint64_t block_bytes_;
  Part part_;
};

/// The arrays that a tensor loads as, by name. `taken` has the names of all the file's tensors.
std::vector<std::pair<std::string, Part>> parts_of(const Entry& entry,
                                                   const std::unordered_set<std::string>& taken) {
  const gguf::TensorType& type = *entry.type;
  std::vector<std::pair<std::string, Part>> parts;
  if (entry.shape.size() >= 2 && entry.name.ends_with(concat('.', kWeight))) {
    const std::string stem = entry.name.substr(0, entry.name.size() - kWeight.size());
    for (const Part& part : type.packed) parts.emplace_back(concat(stem, part.name), part);
  }
  const auto collides = [&](const auto& part) {
    return part.first != entry.name && taken.contains(part.first);
  };
  if (!parts.empty() && std::ranges::none_of(parts, collides)) return parts;
  return {{entry.name, Part{kWeight, type.dtype, type.block_elements, type.decode}}};
}

GGUFMetaData loaded(gguf::Value value) {
  if (!value.dtype && value.is_list) return std::move(value.strings);
  if (!value.dtype) return std::move(value.strings[0]);
  const auto count = static_cast<int64_t>(value.numbers.size() / size_of(*value.dtype));
  return array::from_elements(value.numbers.data(), *value.dtype,
                              value.is_list ? Shape{count} : Shape{}, *value.dtype);
}

gguf::Value stored(const std::string& key, const GGUFMetaData& given) {
  if (const auto* text = std::get_if<std::string>(&given)) return {.strings = {*text}};
  if (const auto* texts = std::get_if<std::vector<std::string>>(&given)) {
    return {.is_list = true, .strings = *texts};
  }
  const auto* numbers = std::get_if<array>(&given);
  if (numbers == nullptr) fail("save_gguf", "The metadata's '", key, "' has no value.");
  if (numbers->ndim() > 1 || is_half(numbers->dtype()) || is_complex(numbers->dtype())) {
    fail("save_gguf", "The metadata's '", key, "' is ", numbers->dtype(), " of shape ",
         numbers->shape(), ", but must be a scalar or a vector of bool, integers, float32 or ",
         "float64.");
  }
  gguf::Value value{numbers->ndim() == 1, numbers->dtype()};
  if (numbers->size() > 0) {
    value.numbers.assign(static_cast<const char*>(numbers->bytes()), numbers->nbytes());
  }
  return value;
}

}  // namespace

GGUFLoad load_gguf(const std::string& path, StreamOrDevice s) {
  return load_gguf(open_file(path), s);
}

GGUFLoad load_gguf(const std::shared_ptr<const Reader>& file, StreamOrDevice s) {
  const Device device = to_stream(s).device;
  gguf::Header header = gguf::read_header(*file);
  std::unordered_set<std::string> names;
  for (const Entry& entry : header.entries) names.insert(entry.name);

  GGUFLoad result;
  auto& [arrays, metadata] = result;
  for (const Entry& entry : header.entries) {
    for (const auto& [name, part] : parts_of(entry, names)) {
      Shape shape = entry.shape;
      if (!shape.empty()) shape.back() = shape.back() / entry.type->block_elements * part.count;
      auto reader = std::make_shared<PartReader>(file, header.data_start, entry, part);
      arrays.emplace(name,
                     load_tensor(std::move(reader), {part.dtype, shape}, device, arrays.size()));
    }
  }
  for (auto& [key, value] : header.metadata) metadata.emplace(key, loaded(std::move(value)));
  return result;
}

void save_gguf(const std::string& path, const std::unordered_map<std::string, array>& arrays,
               const std::unordered_map<std::string, GGUFMetaData>& metadata) {
  replace_file("save_gguf", path, ".gguf",
               [&](Writer& file) { save_gguf(file, arrays, metadata); });
}

void save_gguf(Writer& file, const std::unordered_map<std::string, array>& arrays,
               const std::unordered_map<std::string, GGUFMetaData>& metadata) {
  gguf::Header header;
  for (const auto& [key, value] : metadata) header.metadata.emplace(key, stored(key, value));
  const std::optional<uint64_t> alignment = gguf::alignment_of(header);
  if (!alignment) fail("save_gguf", "general.alignment must be a uint32 power of two up to 2^20.");
  const auto padding_after = [&](uint64_t bytes) { return -bytes % *alignment; };

  for (const auto& [name, value] : arrays) {
    const gguf::TensorType* type = gguf::plain_type_of(value.dtype());
    if (type == nullptr) {
      fail("save_gguf", "'", name, "' is ", value.dtype(),
           ", but GGUF has only signed integers and real floats.");
    }
    header.entries.push_back({name, type, value.shape()});
  }
  std::ranges::sort(header.entries, {}, &Entry::name);
  std::vector<array> values;
  uint64_t end = 0;
  for (Entry& entry : header.entries) {
    values.push_back(arrays.at(entry.name));
    entry.offset = end;
    end += entry.bytes() + padding_after(entry.bytes());
  }

  eval(values);
  const std::string start = gguf::bytes_of(header);
  const std::string zeros(*alignment, '\0');
  file.write(start.data(), start.size());
  file.write(zeros.data(), padding_after(start.size()));
  for (const array& value : values) {
    write_elements(value, file);
    file.write(zeros.data(), padding_after(value.nbytes()));
  }
}

}  // namespace mlx_like

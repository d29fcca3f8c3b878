#include "mlx_like/io/npy.h"

#include <unordered_set>

#include "mlx_like/array/eval.h"
#include "mlx_like/base/error.h"
#include "mlx_like/io/file.h"
#include "mlx_like/io/npy_header.h"
#include "mlx_like/io/tensors.h"
#include "mlx_like/io/zip.h"

namespace mlx_like {
namespace {

constexpr std::string_view kExtension = ".npy";
/// Where macOS puts each file's attributes, under the file's own name, when it makes an archive.
constexpr std::string_view kAttributeFolder = "__MACOSX/";

StoredTensor tensor_of(const npy::Header& header) {
  return {header.dtype, header.shape, header.data_start, header.is_big_endian,
          header.is_column_major};
}

const char* savez_name(bool compressed) { return compressed ? "savez_compressed" : "savez"; }

}  // namespace

array load(const std::string& path, StreamOrDevice s) { return load(open_file(path), s); }

array load(const std::shared_ptr<const Reader>& file, StreamOrDevice s) {
  return load_tensor(file, tensor_of(npy::read_header(*file)), to_stream(s).device, 0);
}

void save(const std::string& path, const array& a) {
  replace_file("save", path, kExtension, [&](Writer& file) { save(file, a); });
}

void save(Writer& file, const array& a) {
  a.eval();
  const std::string header = npy::header_for(a.dtype(), a.shape());
  file.write(header.data(), header.size());
  write_elements(a, file);
}

NamedArrays load_npz(const std::string& path, StreamOrDevice s) {
  return load_npz(open_file(path), s);
}

NamedArrays load_npz(const std::shared_ptr<const Reader>& file, StreamOrDevice s) {
  return read_npz(file, s).arrays;
}

NpzContents read_npz(const std::shared_ptr<const Reader>& file, StreamOrDevice s) {
  const Device device = to_stream(s).device;
  const std::vector<zip::Member> members = zip::members_of(file);
  std::unordered_set<std::string_view> names;
  NpzContents archive;
  auto& [arrays, refused] = archive;
  for (const auto& [name, contents] : members) {
    if (!name.ends_with(kExtension) || name.starts_with(kAttributeFolder)) continue;
    if (!names.insert(name).second) fail("load", "'", file->name(), "' holds '", name, "' twice.");
    const std::string key = name.substr(0, name.size() - kExtension.size());
    npy::Header header;
    try {
      header = npy::read_header(*contents);
    } catch (const npy::UnsupportedDtype& error) {
      refused.emplace_back(key, error.what());
      continue;
    }
    // The checksum covers the whole member, so only a read up to its end tests it.
    const uint64_t end = header.data_start + element_count(header.shape) * size_of(header.dtype);
    if (end != contents->size()) {
      fail("load", "'", contents->name(), "' is not a valid npy file: ", contents->size() - end,
           " bytes follow its elements.");
    }
    arrays.emplace_back(key, load_tensor(contents, tensor_of(header), device, arrays.size()));
  }
  if (arrays.empty() && !refused.empty()) throw std::invalid_argument(refused[0].second);
  if (arrays.empty() && !members.empty()) {
    fail("load", "'", file->name(), "' is a zip archive, but holds no npy file.");
  }
  return archive;
}

void savez(const std::string& path, const NamedArrays& arrays, bool compressed) {
  replace_file(savez_name(compressed), path, ".npz",
               [&](Writer& file) { savez(file, arrays, compressed); });
}

void savez(Writer& file, const NamedArrays& arrays, bool compressed) {
  const char* op = savez_name(compressed);
  std::unordered_set<std::string_view> names;
  std::vector<array> values;
  for (const auto& [name, value] : arrays) {
    if (!names.insert(name).second) fail(op, "Two arrays are called '", name, "'.");
    if (name.find('\0') != std::string::npos) fail(op, "A name contains a null character.");
    if (name.size() + kExtension.size() > zip::kMaxNameBytes) {
      fail(op, "A name of ", name.size(), " bytes is too long for a zip archive.");
    }
    values.push_back(value);
  }
  eval(values);
  zip::Builder archive(op, file, compressed);
  for (const auto& entry : arrays) {
    archive.add(concat(entry.first, kExtension),
                [&](Writer& member) { save(member, entry.second); });
  }
  archive.finish();
}

}  // namespace mlx_like

#include "backend/cuda/jit/disk_cache.h"

#define XXH_INLINE_ALL
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <vector>

namespace mlx_like::cuda {
namespace {

namespace fs = std::filesystem;

constexpr size_t kDigestLength = 32;
/// One for each first digit of a digest. A store trims only its own, which keeps the scan short.
constexpr uint64_t kShards = 16;

/// Entries start with this, which ties the value to its key.
std::string seal_of(const std::string& key_digest, std::string_view value) {
  return digest_of(key_digest + digest_of(value));
}

fs::path path_from_environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

/// Readers see the whole file or none of it.
bool publish(const fs::path& path, std::string_view bytes) {
  std::string temporary = path.string() + ".XXXXXX";
  const int file = mkstemp(temporary.data());
  if (file < 0) return false;
  const bool written = write(file, bytes.data(), bytes.size()) == std::ssize(bytes);
  if (close(file) == 0 && written && rename(temporary.c_str(), path.c_str()) == 0) return true;
  unlink(temporary.c_str());
  return false;
}

}  // namespace

std::string digest_of(std::string_view bytes) {
  XXH128_canonical_t hash;
  XXH128_canonicalFromHash(&hash, XXH3_128bits(bytes.data(), bytes.size()));
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  for (const unsigned char byte : hash.digest) text += {kDigits[byte / 16], kDigits[byte % 16]};
  return text;
}

fs::path DiskCache::default_folder() {
  if (fs::path own = path_from_environment("MLX_LIKE_CACHE_DIR"); !own.empty()) return own;
  if (const fs::path caches = path_from_environment("XDG_CACHE_HOME"); caches.is_absolute()) {
    return caches / "mlx_like";
  }
  const fs::path home = path_from_environment("HOME");
  return home.empty() ? home : home / ".cache" / "mlx_like";
}

DiskCache::DiskCache(fs::path folder, uint64_t capacity)
    : folder_(std::move(folder)), capacity_(capacity) {}

std::optional<std::string> DiskCache::find(std::string_view key) const {
  if (folder_.empty()) return std::nullopt;
  const std::string digest = digest_of(key);
  const fs::path path = path_of(digest);
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  const std::string_view entry = contents.view();
  if (entry.size() < kDigestLength) return std::nullopt;
  const std::string_view value = entry.substr(kDigestLength);
  if (!entry.starts_with(seal_of(digest, value))) return std::nullopt;
  std::error_code ignored;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
  return std::string(value);
}

void DiskCache::store(std::string_view key, std::string_view value) const {
  if (folder_.empty()) return;
  const std::string digest = digest_of(key);
  const fs::path path = path_of(digest);
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  if (publish(path, seal_of(digest, value).append(value))) trim(path.parent_path());
}

fs::path DiskCache::path_of(const std::string& digest) const {
  return folder_ / "kernels" / digest.substr(0, 1) / (digest + ".bin");
}

/// Removes the files that were used longest ago, and with them any that a dead writer left.
void DiskCache::trim(const fs::path& shard) const {
  struct File {
    fs::file_time_type used;
    uint64_t size;
    fs::path path;
  };
  std::vector<File> files;
  std::error_code error;
  for (fs::directory_iterator entry(shard, error), end; entry != end; entry.increment(error)) {
    const fs::path& path = entry->path();
    if (path.filename().string().find(".bin") != kDigestLength) continue;
    const uint64_t size = entry->file_size(error);
    if (!error) files.push_back({entry->last_write_time(error), size, path});
  }
  std::sort(files.begin(), files.end(),
            [](const File& a, const File& b) { return a.used > b.used; });
  uint64_t total = 0;
  for (const File& file : files) {
    total += file.size;
    if (total > capacity_ / kShards) fs::remove(file.path, error);
  }
}

}  // namespace mlx_like::cuda

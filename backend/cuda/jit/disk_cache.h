#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace mlx_like::cuda {

/// A 128-bit hash, as 32 hexadecimal digits.
std::string digest_of(std::string_view bytes);

/// Files that any number of threads and processes share. It is only ever an optimisation: an entry
/// that is damaged is a miss, and a folder that cannot be used keeps nothing.
class DiskCache {
 public:
  static constexpr uint64_t kDefaultCapacity = uint64_t{1} << 30;

  /// $MLX_LIKE_CACHE_DIR, else mlx_like in $XDG_CACHE_HOME or in ~/.cache; else empty.
  static std::filesystem::path default_folder();

  /// An empty path turns the cache off. The capacity is in bytes.
  explicit DiskCache(std::filesystem::path folder, uint64_t capacity = kDefaultCapacity);

  /// Keys may be of any length.
  std::optional<std::string> find(std::string_view key) const;
  void store(std::string_view key, std::string_view value) const;

 private:
  std::filesystem::path path_of(const std::string& digest) const;
  void trim(const std::filesystem::path& shard) const;

  std::filesystem::path folder_;
  uint64_t capacity_;
};

}  // namespace mlx_like::cuda

#pragma once

#include <cstdint>
#include <string>

namespace mlx_like {

/// A regular file, open for reading. Failures are a std::runtime_error that names it.
class InputFile {
 public:
  explicit InputFile(std::string path);
  ~InputFile();
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;

  const std::string& path() const { return path_; }
  /// As it was when the file was opened.
  uint64_t size() const { return size_; }

  void read(uint64_t offset, void* to, uint64_t bytes) const;

 private:
  [[noreturn]] void fail_because(const std::string& cause) const;

  std::string path_;
  int descriptor_ = -1;
  uint64_t size_ = 0;
};

}  // namespace mlx_like

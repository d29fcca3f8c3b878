// Where loads read and saves write.
#pragma once

#include <cstdint>
#include <string>
#include <utility>

namespace mlx_like {

/// Bytes that can be read at any offset. Derive from it to load from something other than a file.
class Reader {
 public:
  /// `size` is in bytes, and does not change.
  Reader(std::string name, uint64_t size) : name_(std::move(name)), size_(size) {}
  virtual ~Reader() = default;
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;

  /// For messages.
  const std::string& name() const { return name_; }
  /// In bytes.
  uint64_t size() const { return size_; }

  /// Fills `to` from a stretch that lies within the size, or throws.
  virtual void read(uint64_t offset, void* to, uint64_t bytes) const = 0;

  /// Whether any threads may read it at any later time. If not, a load reads everything at once.
  virtual bool is_lasting() const { return true; }

 private:
  std::string name_;
  uint64_t size_;
};

/// A Reader of bytes that it owns.
class MemoryReader final : public Reader {
 public:
  /// `name` is for messages.
  MemoryReader(std::string name, std::string bytes)
      : Reader(std::move(name), bytes.size()), bytes_(std::move(bytes)) {}

  void read(uint64_t offset, void* to, uint64_t bytes) const override {
    bytes_.copy(static_cast<char*>(to), bytes, offset);
  }

 private:
  std::string bytes_;
};

/// Derive from it to save to something other than a file.
class Writer {
 public:
  virtual ~Writer() = default;

  /// Writes all the bytes at the current position and moves past them, or throws.
  virtual void write(const void* from, uint64_t bytes) = 0;
  /// Moves to a distance from the first byte that was written. Only archives need it.
  virtual void seek(uint64_t offset) = 0;
};

}  // namespace mlx_like

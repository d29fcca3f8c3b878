// How much of the machine this process may use. A container's limits count.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

namespace mlx_like {

/// Reads Linux's accounts anew on each call. Control groups of either version bind a process, as
/// does every group above its own.
class Machine {
 public:
  /// `root` is the folder that holds proc/ and sys/.
  explicit Machine(std::string root = "") : root_(std::move(root)) {}

  /// The cores' worth of time that the process may take, rounded up, if that is limited.
  std::optional<int> core_quota() const;
  /// In bytes.
  uint64_t total_memory() const;
  /// The bytes that can be had without swapping. The page cache counts, since it gives way.
  uint64_t available_memory() const;

 private:
  std::string root_;
};

}  // namespace mlx_like

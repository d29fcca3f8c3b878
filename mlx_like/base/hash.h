#pragma once

#include <cstdint>

namespace mlx_like {

/// Mixes integers and enumerators into a hash for an in-memory table. It is not for files.
class Hasher {
 public:
  /// Mixes these in, in order.
  template <class... Values>
  void add(Values... values) {
    (mix(static_cast<uint64_t>(values)), ...);
  }
  /// The hash of all that was added.
  uint64_t value() const { return state_; }

 private:
  void mix(uint64_t value) {
    state_ = (state_ ^ value) * 0x9E3779B97F4A7C15;
    state_ ^= state_ >> 32;
  }

  uint64_t state_ = 1;
};

}  // namespace mlx_like

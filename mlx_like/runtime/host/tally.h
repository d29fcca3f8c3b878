#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

namespace mlx_like {

/// A sum that threads change all the time and read rarely. Each adds to a cache line that few
/// others use, since passing lines between streams' threads is much of the cost of a hop.
class Tally {
 public:
  void add(int64_t amount) { parts_[own_part()].value += amount; }

  int64_t total() const {
    int64_t sum = 0;
    for (const Part& part : parts_) sum += part.value;
    return sum;
  }

 private:
  static constexpr size_t kParts = 16;
  struct alignas(64) Part {
    std::atomic<int64_t> value = 0;
  };

  static size_t own_part() {
    static std::atomic<size_t> next = 0;
    thread_local const size_t part = next++ % kParts;
    return part;
  }

  std::array<Part, kParts> parts_;
};

}  // namespace mlx_like

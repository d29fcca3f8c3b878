// For sweeps over more memory than the caches hold. An operation touches one operand for a tile at
// a time, so without help the memory idles while others compute, and a core waits for each page.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include "backend/cpu/fused/tiling.h"

namespace mlx_like::cpu {

inline constexpr size_t kCacheLine = 64;

/// Only a step that reduces nothing, and sweeps its operands in one line, streams.
struct Streaming {
  Streaming(const LoopProgram& loop_program, const FusedStep& step, const Arguments& arguments,
            const Tiling& tiling);

  bool is_on = false;
  /// An even share of a tile's loads.
  size_t fetched_per_apply = 0;
};

/// Fetches what the next tile will load, a little after each operation on this one.
class Lookahead {
 public:
  /// Adds to what is wanted. The addresses need not be valid.
  void want(const std::byte* first, size_t bytes) {
    if (count_ < kMaxRanges) ranges_[(oldest_ + count_++) % kMaxRanges] = {first, bytes};
  }

  void fetch(size_t bytes) {
    while (bytes > 0 && count_ > 0) {
      Range& range = ranges_[oldest_];
      const size_t part = std::min(bytes, range.bytes);
      for (size_t at = 0; at < part; at += kCacheLine)
        __builtin_prefetch(range.first + at, 0, kSecondLevel);
      range = {range.first + part, range.bytes - part};
      bytes -= part;
      if (range.bytes > 0) return;
      oldest_ = (oldest_ + 1) % kMaxRanges;
      --count_;
    }
  }

 private:
  struct Range {
    const std::byte* first;
    size_t bytes;
  };

  static constexpr size_t kMaxRanges = 16;
  static constexpr int kSecondLevel = 2;

  std::array<Range, kMaxRanges> ranges_;
  size_t oldest_ = 0;
  size_t count_ = 0;
};

/// A memcpy that neither reads the target's old bytes nor evicts anything for the new ones.
void write_past_caches(std::byte* to, const std::byte* from, size_t bytes);

/// Orders this thread's `write_past_caches` before its later writes.
void finish_writes();

}  // namespace mlx_like::cpu

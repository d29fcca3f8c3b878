// What a kind of card can do, and how one kind acts as another.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace mlx_like::cuda {
/// The limits by which kernels are chosen.
struct Card {
  bool operator==(const Card&) const = default;

  /// 10 × major + minor: 90 for an H100.
  int compute_capability = 0;
  /// The most that a block can ask for, static and dynamic together.
  uint32_t shared_bytes_per_block = 0;
  /// Each resident block takes 1 KiB of this besides its own.
  uint32_t shared_bytes_per_multiprocessor = 0;
  int threads_per_multiprocessor = 0;
};

/// The card that `real` acts as when MLX_LIKE_ACT_AS has this value, which may be empty. Throws
/// DeviceError if the value names no card, or one that can do something that `real` cannot.
Card acted_card(const Card& real, std::string_view setting);

/// "8.6" for 86.
std::string capability_to_string(int compute_capability);

}  // namespace mlx_like::cuda

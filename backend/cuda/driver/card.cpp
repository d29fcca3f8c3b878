#include "backend/cuda/driver/card.h"

#include <algorithm>
#include <array>

#include "mlx_like/base/error.h"

namespace mlx_like::cuda {
namespace {

constexpr uint32_t kKiB = 1024;
constexpr std::array kActedCards{Card{86, 99 * kKiB, 100 * kKiB, 1536},
                                 Card{120, 99 * kKiB, 100 * kKiB, 1536}};

/// Clusters and overlapping launches came with 9.0.
bool has_clusters(const Card& card) { return card.compute_capability >= 90; }

}  // namespace

Card acted_card(const Card& real, std::string_view setting) {
  if (setting.empty()) return real;
  const auto* const acted = std::ranges::find_if(kActedCards, [&](const Card& card) {
    return capability_to_string(card.compute_capability) == setting;
  });
  if (acted == kActedCards.end()) {
    fail<DeviceError>("cuda", "MLX_LIKE_ACT_AS can be 8.6 or 12.0, not \"", setting, "\".");
  }
  if (acted->shared_bytes_per_block > real.shared_bytes_per_block ||
      (has_clusters(*acted) && !has_clusters(real))) {
    fail<DeviceError>("cuda", "A GPU of compute capability ",
                      capability_to_string(real.compute_capability), " cannot act as one of ",
                      setting, ". Unset MLX_LIKE_ACT_AS.");
  }
  return *acted;
}

std::string capability_to_string(int compute_capability) {
  return concat(compute_capability / 10, '.', compute_capability % 10);
}

}  // namespace mlx_like::cuda

#include "backend/cuda/launch/overlap.h"

#include <unordered_map>

#include "mlx_like/runtime/step_accesses.h"

namespace mlx_like::cuda {

Overlaps::Overlaps(std::span<const std::span<const Step>> units, const Arguments& arguments)
    : written(arguments.buffer_count) {
  // The buffers of the steps that run side by side, and whether each is written.
  std::unordered_map<const std::byte*, bool> in_use;
  for (const std::span<const Step> unit : units) {
    const auto for_each = [&](const auto& visit) {
      for (const Step& step : unit) for_each_access(step, visit);
    };
    bool is_free = !beside.empty();
    for_each([&](const Access& access, Use use) {
      const auto found = in_use.find(arguments.buffers[access.buffer]);
      if (found != in_use.end() && (found->second || use != Use::read)) is_free = false;
    });
    beside.push_back(is_free);
    if (!is_free) in_use.clear();
    for_each([&](const Access& access, Use use) {
      in_use[arguments.buffers[access.buffer]] |= use != Use::read;
      if (use != Use::read) written[access.buffer] = true;
    });
  }
}

size_t Overlaps::end_of_group(size_t step) const {
  size_t end = step + 1;
  while (end < beside.size() && beside[end]) ++end;
  return end;
}

}  // namespace mlx_like::cuda

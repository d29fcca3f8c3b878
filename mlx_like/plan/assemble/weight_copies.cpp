#include "mlx_like/plan/assemble/weight_copies.h"

#include <algorithm>
#include <numeric>

namespace mlx_like::plan {
namespace {

/// The most bytes that are alive at once, and the first position in the order at which they are.
struct Peak {
  Peak(const std::vector<PlacedStep>& steps, const std::vector<size_t>& order,
       const std::vector<int64_t>& bytes_of, const std::vector<Result>& results) {
    std::vector<int64_t> alive(order.size() + 2);
    std::vector<std::optional<size_t>> last_uses(bytes_of.size());
    for (size_t i = 0; i < order.size(); ++i) {
      for_each_access(steps[order[i]].step, [&](const Access& access, Use) {
        if (!std::exchange(last_uses[access.buffer], i)) alive[i] += bytes_of[access.buffer];
      });
    }
    for (const Result& result : results) last_uses[result.buffer].reset();
    for (size_t id = 0; id < last_uses.size(); ++id) {
      if (const std::optional<size_t> last = last_uses[id]) alive[*last + 1] -= bytes_of[id];
    }
    std::partial_sum(alive.begin(), alive.end(), alive.begin());
    position = static_cast<size_t>(std::ranges::max_element(alive) - alive.begin());
    bytes = alive[position];
  }

  int64_t bytes;
  size_t position;
};

/// By buffer, whether it is a leaf that an update replaces.
std::vector<bool> weights_of(const Draft& draft) {
  std::vector<bool> is_weight(draft.buffers.size());
  for (const Commit& commit : draft.commits) {
    for (const Rollback& rollback : commit.rollbacks) {
      const DraftBuffer& earlier = draft.buffers[rollback.earlier];
      is_weight[rollback.earlier] = earlier.leaf && !earlier.is_written_in_parts;
    }
  }
  return is_weight;
}

bool copies_weights(const Draft& draft, const Work& work, const std::vector<bool>& is_weight) {
  const auto* kernel = std::get_if<FusedStep>(std::get_if<Step>(&work));
  if (kernel == nullptr || kernel->program->reduced_rank != 0) return false;
  bool reads = false;
  bool does_more = false;
  for_each_access(*kernel, [&](const Access& access, Use use) {
    reads |= use == Use::read;
    does_more |= use == Use::write ? draft.buffers[access.buffer].is_written_in_parts
                                   : !is_weight[access.buffer];
  });
  return reads && !does_more;
}

}  // namespace

void copy_weights_first(const Draft& draft, std::vector<PlacedStep>& steps,
                        const std::vector<int64_t>& bytes) {
  const auto is_elsewhere = [&](const PlacedStep& placed) {
    return placed.stream != steps[0].stream || placed.stream.device.type != Device::gpu;
  };
  if (draft.commits.empty() || draft.has_actions || std::ranges::any_of(steps, is_elsewhere))
    return;
  std::vector<size_t> order(steps.size());
  std::iota(order.begin(), order.end(), size_t{0});
  const Peak before(steps, order, bytes, draft.results);
  const std::vector<bool> is_weight = weights_of(draft);
  std::ranges::stable_partition(order, [&](size_t step) {
    return step < before.position && copies_weights(draft, steps[step].step, is_weight);
  });
  if (std::ranges::is_sorted(order) ||
      Peak(steps, order, bytes, draft.results).bytes > before.bytes)
    return;
  std::vector<PlacedStep> ordered;
  ordered.reserve(steps.size());
  for (const size_t step : order) ordered.push_back(std::move(steps[step]));
  steps = std::move(ordered);
}

}  // namespace mlx_like::plan

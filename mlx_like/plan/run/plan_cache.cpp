#include "mlx_like/plan/run/plan_cache.h"

#include <algorithm>

#include "mlx_like/base/hash.h"
#include "mlx_like/runtime/counters.h"
#include "mlx_like/runtime/host/interrupts.h"

namespace mlx_like::plan {
namespace {

constexpr size_t kMaxStructures = 1024;
constexpr size_t kMaxVariants = 16;
/// Planning more takes long enough that Ctrl-C must end it.
constexpr size_t kManyNodes = 4096;
constexpr size_t kMaxWords = size_t{1} << 21;
constexpr size_t kMissesBetweenSweeps = 32;

/// No graph can ask for such a plan again.
bool uses_a_dropped_stream(const Plan& plan) {
  return std::ranges::any_of(
      plan.stages, [](const Plan::Stage& stage) { return stage.segment.worker->handles == 0; });
}

}  // namespace

std::shared_ptr<const Plan> PlanCache::plan_for(Walk& walk) {
  Entry& entry = entry_for(walk.structure);
  auto& variants = entry.variants;
  const size_t input_count = walk.parameters.size();
  for (auto variant = variants.begin(); variant != variants.end(); ++variant) {
    if (!(*variant)->formulas.run(walk.parameters)) continue;
    std::rotate(variants.begin(), variant, variant + 1);
    count(Counter::plan_hits);
    return variants.front();
  }

  count(Counter::plan_misses);
  walk.parameters.resize(input_count);
  std::optional<InterruptWatch> watch;
  if (walk.entries.size() > kManyNodes) watch.emplace();
  std::shared_ptr<const Plan> plan = make_plan(walk);
  plan->formulas.run(walk.parameters);
  variants.insert(variants.begin(), plan);
  if (variants.size() > kMaxVariants) {
    variants.pop_back();
  } else {
    words_ += entry.structure.size();
  }
  evict();
  return plan;
}

PlanCache::Entry& PlanCache::entry_for(const std::vector<uint64_t>& structure) {
  Hasher hasher;
  for (const uint64_t word : structure) hasher.add(word);
  for (auto [same, end] = by_hash_.equal_range(hasher.value()); same != end; ++same) {
    if (same->second->structure != structure) continue;
    entries_.splice(entries_.begin(), entries_, same->second);
    return entries_.front();
  }
  entries_.push_front({hasher.value(), structure, {}});
  by_hash_.emplace(hasher.value(), entries_.begin());
  return entries_.front();
}

void PlanCache::evict() {
  if (++misses_ % kMissesBetweenSweeps == 0) {
    for (auto next = std::next(entries_.begin()); next != entries_.end();) {
      const auto entry = next++;
      if (entry->variants.empty() || uses_a_dropped_stream(*entry->variants[0])) erase(entry);
    }
  }
  while (entries_.size() > 1 && (entries_.size() > kMaxStructures || words_ > kMaxWords))
    erase(std::prev(entries_.end()));
}

void PlanCache::erase(std::list<Entry>::iterator entry) {
  words_ -= entry->structure.size() * entry->variants.size();
  auto same = by_hash_.equal_range(entry->hash).first;
  while (same->second != entry) ++same;
  by_hash_.erase(same);
  entries_.erase(entry);
}

}  // namespace mlx_like::plan

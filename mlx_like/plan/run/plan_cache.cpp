#include "mlx_like/plan/run/plan_cache.h"

#include <algorithm>
#include <array>
#include <utility>

#include "mlx_like/base/hash.h"

namespace mlx_like::plan {
namespace {

constexpr size_t kMaxStructures = 1024;
constexpr size_t kMaxVariants = 16;
constexpr size_t kMaxWords = size_t{1} << 22;
constexpr size_t kWordsOfOperation = 6;
constexpr size_t kMissesBetweenSweeps = 32;

/// No graph can ask for such a plan again.
bool uses_a_dropped_stream(const Plan& plan) {
  return std::ranges::any_of(
      plan.stages, [](const Plan::Stage& stage) { return stage.segment.worker->handles == 0; });
}

/// Each word's mixing waits for the last, so several hashers share them.
uint64_t hash_of(const std::vector<uint64_t>& structure, const Walk::Pause& pause = {}) {
  constexpr size_t kWordsBetweenPauses = size_t{1} << 16;
  std::array<Hasher, 4> lanes;
  size_t next = 0;
  for (; next + lanes.size() <= structure.size(); next += lanes.size()) {
    if (next % kWordsBetweenPauses == 0 && next != 0 && pause) pause();
    for (size_t lane = 0; lane < lanes.size(); ++lane) lanes[lane].add(structure[next + lane]);
  }
  Hasher all;
  for (; next < structure.size(); ++next) all.add(structure[next]);
  for (const Hasher& lane : lanes) all.add(lane.value());
  return all.value();
}

}  // namespace

PlanCache::Key::Key(std::vector<uint64_t> words)
    : structure(std::move(words)), hash(hash_of(structure)) {}

std::shared_ptr<const Plan> PlanCache::find(Walk& walk, const Walk::Pause& pause) {
  Entry* entry = entry_for(walk.structure, hash_of(walk.structure, pause));
  if (entry == nullptr) return nullptr;
  auto& variants = entry->variants;
  const size_t input_count = walk.parameters.size();
  for (auto variant = variants.begin(); variant != variants.end(); ++variant) {
    if (!variant->formulas.run(walk.parameters)) continue;
    std::rotate(variants.begin(), variant, variant + 1);
    return variants.front().plan;
  }
  walk.parameters.resize(input_count);
  return nullptr;
}

void PlanCache::add(Key key, const Walk& walk, std::shared_ptr<const Plan> plan) {
  const uint64_t hash = key.hash;
  Entry* entry = entry_for(key.structure, hash);
  if (entry == nullptr) {
    const size_t in_calls = (walk.size() - walk.entries.size()) * kWordsOfOperation;
    entry =
        &entries_.emplace_front(hash, std::move(key.structure), walk.structure.size() + in_calls);
    by_hash_.emplace(hash, entries_.begin());
  }
  auto& variants = entry->variants;
  std::vector<int64_t> parameters = walk.parameters;
  const auto serves = [&](const auto& variant) { return variant.plan->formulas.run(parameters); };
  if (std::ranges::any_of(variants, serves)) return;
  variants.insert(variants.begin(), Variant{std::move(plan)});
  if (variants.size() > kMaxVariants) {
    variants.pop_back();
  } else {
    words_ += entry->words;
  }
  evict();
}

PlanCache::Entry* PlanCache::entry_for(const std::vector<uint64_t>& structure, uint64_t hash) {
  for (auto [same, end] = by_hash_.equal_range(hash); same != end; ++same) {
    if (same->second->structure != structure) continue;
    entries_.splice(entries_.begin(), entries_, same->second);
    return &entries_.front();
  }
  return nullptr;
}

void PlanCache::evict() {
  if (++misses_ % kMissesBetweenSweeps == 0) {
    for (auto next = std::next(entries_.begin()); next != entries_.end();) {
      const auto entry = next++;
      if (entry->variants.empty() || uses_a_dropped_stream(*entry->variants[0].plan)) erase(entry);
    }
  }
  while (entries_.size() > 1 && (entries_.size() > kMaxStructures || words_ > kMaxWords))
    erase(std::prev(entries_.end()));
}

void PlanCache::erase(std::list<Entry>::iterator entry) {
  words_ -= entry->words * entry->variants.size();
  auto same = by_hash_.equal_range(entry->hash).first;
  while (same->second != entry) ++same;
  by_hash_.erase(same);
  entries_.erase(entry);
}

}  // namespace mlx_like::plan

#pragma once

#include <list>
#include <memory>
#include <unordered_map>
#include <vector>

#include "mlx_like/plan/assemble/plan.h"
#include "mlx_like/plan/run/formula_runner.h"

namespace mlx_like::plan {

/// Plans by structure, with a variant for each outcome of the guards. The least recently used go.
class PlanCache {
 public:
  /// A structure with its hash. A long one is best made outside the lock that guards the cache.
  struct Key {
    explicit Key(std::vector<uint64_t> words);

    std::vector<uint64_t> structure;
    uint64_t hash;
  };

  /// The walk's plan, whose formulas it runs on the walk's parameters, or null.
  std::shared_ptr<const Plan> find(Walk& walk, const Walk::Pause& pause);
  /// Takes a walk's plan, unless it has one already.
  void add(Key key, const Walk& walk, std::shared_ptr<const Plan> plan);

 private:
  struct Variant {
    std::shared_ptr<const Plan> plan;
    FormulaRunner formulas{plan->formulas};
  };

  struct Entry {
    uint64_t hash;
    std::vector<uint64_t> structure;
    /// A measure of one variant's memory: the structure's length, were its calls opened.
    size_t words;
    /// The most recently used comes first.
    std::vector<Variant> variants = {};
  };

  /// Null if there is none. Otherwise it becomes the most recently used.
  Entry* entry_for(const std::vector<uint64_t>& structure, uint64_t hash);
  void evict();
  void erase(std::list<Entry>::iterator entry);

  /// The most recently used comes first.
  std::list<Entry> entries_;
  std::unordered_multimap<uint64_t, std::list<Entry>::iterator> by_hash_;
  /// The entries' words, counted once for each variant.
  size_t words_ = 0;
  size_t misses_ = 0;
};

}  // namespace mlx_like::plan

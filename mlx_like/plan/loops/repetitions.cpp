#include "mlx_like/plan/loops/repetitions.h"

#include <algorithm>
#include <optional>

#include "mlx_like/base/hash.h"
#include "mlx_like/base/prefetch.h"

namespace mlx_like::plan {
namespace {

bool is_unique(const Item& item) {
  return item.is_of_chunk ||
         (!item.is(Walk::kLeaf) && item.node->primitive->kind == Primitive::Kind::action);
}

bool are_alike(const Item& a, const Item& b) {
  const Node& x = *a.node;
  const Node& y = *b.node;
  if (a.flags != b.flags || a.uses != b.uses || x.dtype != y.dtype || x.shape != y.shape)
    return false;
  return a.is(Walk::kLeaf) ||
         (x.primitive == y.primitive && x.stream == y.stream && x.attributes == y.attributes &&
          a.inputs.size() == b.inputs.size() && a.parameters.size() == b.parameters.size());
}

uint64_t hash_of(const Item& item) {
  const Node& node = *item.node;
  uint64_t numbers = item.uses;
  for (const int64_t extent : node.shape) numbers = 31 * numbers + extent;
  Hasher hasher;
  if (!item.is(Walk::kLeaf)) {
    for (const int64_t attribute : node.attributes) numbers = 31 * numbers + attribute;
    hasher.add(reinterpret_cast<uintptr_t>(node.primitive));
  }
  hasher.add(numbers);
  return hasher.value();
}

/// For each item, the first that is like it.
std::vector<ItemId> kinds_of(const std::vector<Item>& items) {
  constexpr size_t kLookahead = 8;
  IdTable firsts;
  std::vector<ItemId> kinds(items.size());
  for (ItemId id = 0; id < items.size(); ++id) {
    if (id + kLookahead < items.size()) prefetch(*items[id + kLookahead].node);
    kinds[id] =
        is_unique(items[id]) ? id : firsts.find_or_add(hash_of(items[id]), id, [&](ItemId first) {
          return are_alike(items[first], items[id]);
        });
  }
  return kinds;
}

class Finder {
 public:
  explicit Finder(const std::vector<Item>& items)
      : kinds_(kinds_of(items)), size_(std::ssize(items)) {}

  /// Probes at ever shorter distances, each time for repetitions of at least that length.
  std::vector<Repetition> run() {
    std::vector<Repetition> all;
    for (int64_t distance = size_ / 2; distance >= kMinIterations / 4; distance /= 2) {
      for (int64_t place = distance; place < size_; place += distance) {
        const std::optional<Repetition> found = through(place, distance);
        if (!found) continue;
        std::fill(kinds_.begin() + found->begin, kinds_.begin() + found->end, kTaken);
        all.push_back(*found);
      }
    }
    std::ranges::sort(all, {}, &Repetition::begin);
    return all;
  }

 private:
  static constexpr ItemId kTaken = ~ItemId{0};

  bool recurs(int64_t place, int64_t period) const {
    return place >= 0 && place + period < size_ && kinds_[place] == kinds_[place + period] &&
           kinds_[place] != kTaken;
  }

  std::optional<Repetition> through(int64_t place, int64_t least_length) const {
    if (kinds_[place] == kTaken) return {};
    for (int64_t period = 1; period <= least_length / 2; ++period) {
      if (!recurs(place, period)) continue;
      int64_t begin = place;
      int64_t end = place;
      while (recurs(begin - 1, period)) --begin;
      while (recurs(end, period)) ++end;
      if (end + period - begin >= std::max(least_length, kMinIterations * period))
        return Repetition{begin, end + period, period};
      // A shorter period than this would only find the same stretch again.
      period = std::max(period, end - begin);
    }
    return {};
  }

  std::vector<ItemId> kinds_;
  const int64_t size_;
};

}  // namespace

std::vector<Repetition> find_repetitions(const std::vector<Item>& items) {
  return Finder(items).run();
}

}  // namespace mlx_like::plan

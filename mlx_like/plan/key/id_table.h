#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

namespace mlx_like::plan {

/// Gives equal things one number. It keeps only the numbers, side by side: the things lie in the
/// caller's list. Planning asks it dozens of times for each node.
class IdTable {
 public:
  /// The id for which `is_same` holds among those of this hash. If there is none, it is `next`.
  template <class IsSame>
  uint32_t find_or_add(uint64_t hash, uint32_t next, const IsSame& is_same) {
    if (2 * count_ >= slots_.size()) grow();
    const auto tag = static_cast<uint32_t>(hash);
    Slot& slot = probe(tag, is_same);
    if (slot.id == kNone) {
      slot = {tag, next};
      ++count_;
    }
    return slot.id;
  }

  template <class IsSame>
  std::optional<uint32_t> find(uint64_t hash, const IsSame& is_same) {
    if (slots_.empty()) return {};
    const uint32_t id = probe(static_cast<uint32_t>(hash), is_same).id;
    return id == kNone ? std::nullopt : std::optional(id);
  }

 private:
  static constexpr uint32_t kNone = ~uint32_t{0};
  static constexpr size_t kLeastSlots = 64;

  struct Slot {
    uint32_t tag = 0;
    uint32_t id = kNone;
  };

  template <class IsSame>
  Slot& probe(uint32_t tag, const IsSame& is_same) {
    for (size_t place = tag;; ++place) {
      Slot& slot = slots_[place & (slots_.size() - 1)];
      if (slot.id == kNone || (slot.tag == tag && is_same(slot.id))) return slot;
    }
  }

  void grow() {
    std::vector<Slot> old(std::max(kLeastSlots, 4 * slots_.size()));
    std::swap(old, slots_);
    for (const Slot& slot : old) {
      if (slot.id != kNone) probe(slot.tag, [](uint32_t /*id*/) { return false; }) = slot;
    }
  }

  /// A power of two of them, of which at most half are taken.
  std::vector<Slot> slots_;
  size_t count_ = 0;
};

}  // namespace mlx_like::plan

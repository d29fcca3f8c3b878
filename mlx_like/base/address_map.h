#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "mlx_like/base/hash.h"

namespace mlx_like {

/// Small values by the addresses of objects, side by side in one block. It only grows. A pass over
/// a large graph would spend most of its time on a std::unordered_map's allocations.
template <class Value>
class AddressMap {
 public:
  /// Null if it has none. The pointer lasts until the next `add`.
  const Value* find(const void* address) const {
    if (slots_.empty()) return nullptr;
    const Slot& slot = slots_[place_of(address)];
    return slot.address != nullptr ? &slot.value : nullptr;
  }

  /// False if the address has a value already, which then stays.
  bool add(const void* address, Value value = {}) {
    if (2 * count_ >= slots_.size()) grow();
    Slot& slot = slots_[place_of(address)];
    if (slot.address != nullptr) return false;
    slot = {address, value};
    ++count_;
    return true;
  }

  /// The value of an address that has one.
  Value& at(const void* address) { return slots_[place_of(address)].value; }

 private:
  static constexpr size_t kLeastSlots = 16;

  struct Slot {
    const void* address = nullptr;
    Value value = {};
  };

  size_t place_of(const void* address) const {
    Hasher hasher;
    hasher.add(reinterpret_cast<uintptr_t>(address));
    for (size_t place = hasher.value();; ++place) {
      place &= slots_.size() - 1;
      if (slots_[place].address == address || slots_[place].address == nullptr) return place;
    }
  }

  void grow() {
    std::vector<Slot> old(std::max(kLeastSlots, 4 * slots_.size()));
    std::swap(old, slots_);
    for (const Slot& slot : old) {
      if (slot.address != nullptr) slots_[place_of(slot.address)] = slot;
    }
  }

  /// A power of two of them, of which at most half are taken.
  std::vector<Slot> slots_;
  size_t count_ = 0;
};

}  // namespace mlx_like

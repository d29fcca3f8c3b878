#pragma once

#include <optional>
#include <vector>

#include "mlx_like/plan/lower/flatten.h"

namespace mlx_like::plan {

/// Finds the values that slices share out, to be reduced. No reduction of a part can join a kernel
/// that stores the whole, so each part is better computed where it is read.
class Splits {
 public:
  explicit Splits(const std::vector<Item>& items);

  /// Whether all that the item is for is such a value, of this shape.
  bool is_split(ItemId id, const Syms& shape, Symbols& symbols) const;

 private:
  struct Users {
    /// Whether the value or a view of it is held, or read by a step that is no kernel.
    bool need_memory = false;
    /// Whether a reduction follows, after any views and elementwise ops.
    bool reduce = false;
    SmallVector<ItemId, 2> slices;
    /// The item through which all its uses pass, by elementwise ops: itself, if there is no other.
    std::optional<ItemId> outlet;
  };

  const std::vector<Item>& items_;
  std::vector<Users> users_;
};

}  // namespace mlx_like::plan

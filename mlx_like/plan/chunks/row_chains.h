#pragma once

#include <map>
#include <vector>

#include "mlx_like/plan/chunks/row_forms.h"

namespace mlx_like::plan {

/// A product that widens its rows, and the items that work row by row on those wide values, until
/// all that leaves them is narrow again or a sum over the rows. What they read from other items is
/// narrow too, or the same for all rows, and does not depend on them.
struct RowChain {
  std::map<ItemId, RowForm> members = {};
  /// The members that are held, or that other items read, in their order. There is at least one.
  std::vector<ItemId> exits = {};
  /// The items after the first exit that the members need, in their order.
  std::vector<ItemId> needed_early = {};
  Sym rows = 0;
  /// Of the product's result.
  Sym bytes = 0;
  /// A power of two, so that one plan serves rows up to twice as many. It is at least 2.
  int64_t chunk_count = 1;
};

/// The chains that are worth running in chunks. Each can run as a whole at its first exit, after
/// what it `needed_early`, and no item is in two of them.
std::vector<RowChain> find_row_chains(const std::vector<Item>& items,
                                      const std::vector<Syms>& shapes, Symbols& symbols);

}  // namespace mlx_like::plan

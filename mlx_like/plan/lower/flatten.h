#pragma once

#include <vector>

#include "mlx_like/plan/key/ancestry.h"
#include "mlx_like/plan/key/symbols.h"
#include "mlx_like/plan/key/walk.h"

namespace mlx_like::plan {

using ItemId = uint32_t;

/// A node as the planner lowers it, with symbols for its parameters.
struct Item {
  const Node* node;
  /// The walk's entry that it is, or that it belongs to as a literal or a part of a call.
  uint32_t origin;
  /// The entry's flags if it is the entry's value, else none.
  uint8_t flags = 0;
  SmallVector<ItemId, 3> inputs = {};
  /// In the walk's order, less the inputs' bits. A literal has its own.
  Syms parameters = {};
  /// How many inputs of later items it is.
  uint32_t uses = 0;
  /// For a call, the inputs that its body was given.
  SmallVector<ItemId, 3> arguments = {};
  /// In the ancestry.
  uint32_t position = 0;
  /// It works on a chunk of rows (plan/chunks), so its node's extents are not its own.
  bool is_of_chunk = false;

  bool is(Walk::Flag flag) const { return (flags & flag) != 0; }
};

struct FlatGraph {
  /// Inputs come before their users. A call is its body's items, then itself with one input: the
  /// body's result. A function call is its operations, as if the program had built them.
  std::vector<Item> items;
  /// Keeps the bodies' nodes alive.
  std::vector<NodeRef> bodies;
};

FlatGraph flatten(const Walk& walk, Symbols& symbols, Ancestry& ancestry);

/// Drops the items that are gone, which no other may have as an input, and renumbers the rest.
void remove_items(std::vector<Item>& items, const std::vector<bool>& gone);

}  // namespace mlx_like::plan

#pragma once

#include <optional>
#include <vector>

#include "mlx_like/graph/routine_node.h"
#include "mlx_like/plan/lower/draft.h"
#include "mlx_like/plan/lower/flatten.h"
#include "mlx_like/plan/lower/splits.h"

namespace mlx_like::plan {

/// What the planner knows of an item. It stays an expression, and so fuses into whatever reads it,
/// until something needs it in memory. From then on the expression is a load.
struct Value {
  Syms shape;
  ExprId expr = 0;
  /// The stream that must compute it. A literal has none.
  std::optional<Stream> stream;
};

/// Whether a load of this shape reads memory that lies so.
bool lies(Symbols& symbols, const Expr& load, const Syms& shape, OperandLayout layout_wanted);

/// The values of the items that have been lowered, and the policy for when one is stored.
class Values {
 public:
  Values(Draft& draft, const std::vector<Item>& items)
      : draft_(draft), items_(items), splits_(items) {
    slots_.reserve(items.size());
  }

  const Value& operator[](ItemId id) const { return slots_[id].value; }
  const Item& item(ItemId id) const { return items_[id]; }

  /// Gives the next item its value, and lets go of the inputs that it was the last to need.
  void define(Value value);

  /// The value, fit to be part of an expression on this stream.
  const Value& on(ItemId id, const Stream& stream);

  /// The same, broadcast to a shape. A costly value is stored, not computed for each repetition.
  ExprId broadcast(ItemId id, const Stream& stream, const Syms& shape, const AxisMap& axes);
  ExprId broadcast(ItemId id, const Stream& stream, const Syms& shape) {
    return broadcast(id, stream, shape, trailing_axes((*this)[id].shape.size(), shape.size()));
  }

  /// Stores the largest of these inputs until together they fit in a kernel.
  void make_room_for(const SmallVector<ItemId, 3>& inputs, const Stream& stream);

  /// The load that reads the value. `stream` stores it if it has no stream of its own.
  const Expr& in_memory(ItemId id, const Stream& stream);
  /// The same in row-major order, into which `stream` copies it if need be.
  const Expr& in_row_major(ItemId id, const Stream& stream);

  /// The same as a routine wants it.
  const Expr& in_memory(ItemId id, const Stream& stream, OperandLayout layout_wanted);

  /// A row-major buffer of the target's elements, for an update on this stream to write into: the
  /// target's own if nothing else can see it, else a copy. The update's other inputs come first.
  BufferId to_overwrite(ItemId target, const SmallVector<ItemId, 3>& others, const Stream& stream);

  /// Stores an expression in a new buffer, and returns the load that reads it back.
  ExprId store(ExprId expr, const Syms& shape, const Stream& stream);

  bool is_stored(ItemId id) const { return expr_of(id).code == Expr::Code::load; }
  /// Whether an item that has not been lowered yet reads it.
  bool has_uses_left(ItemId id) const { return slots_[id].uses_left > 0; }
  bool is_empty(const Syms& shape) const;

 private:
  struct Slot {
    Value value;
    uint32_t uses_left;
  };

  const Expr& expr_of(ItemId id) const { return draft_.expressions[slots_[id].value.expr]; }
  void store_on(ItemId id, const Stream& stream);
  bool crosses_narrow(ItemId id, Device device);
  void compact_for(ItemId id, Device device);
  bool reads(ItemId id, BufferId buffer);
  void count_readers(ExprId expr, int change);

  Draft& draft_;
  const std::vector<Item>& items_;
  const Splits splits_;
  std::vector<Slot> slots_;
};

}  // namespace mlx_like::plan

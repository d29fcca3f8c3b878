// The rule that turns each primitive into expressions and steps.
#pragma once

#include "mlx_like/plan/lower/values.h"

namespace mlx_like::plan {

/// Lowers the items into an empty draft, and shows each one's value to `note` once it is defined.
void lower(const std::vector<Item>& items, Draft& draft, debug::Mode debug_mode,
           const std::function<void(const Value&)>& note = {});

/// What a rule works with. A rule returns the item's value, whose stream the caller fills in.
struct Lowering {
  Draft& draft;
  Symbols& symbols;
  Expressions& expressions;
  Values& values;
  const Item& item;
  const Node& node;
  const Stream& stream;

  /// `count` of the item's parameters, from `first`.
  Syms parameters(size_t first, size_t count) const;
  /// The same for parameters that are extents.
  Syms extents(size_t first, size_t count) const;
  /// The shape of a leaf, or of a primitive whose shape is free.
  Syms own_shape() const { return extents(0, node.shape.size()); }
  /// Broadcasts two shapes that are known to be compatible.
  Syms broadcast_shapes(const Syms& a, const Syms& b) const;
  /// Zeros. It also stands for any value that has no elements.
  Value zeros(Syms shape) const;
  /// All of a buffer, in row-major order.
  Value whole(BufferId buffer, Syms shape) const;
};

// lower_views.cpp
Value lower_rearrangement(const Lowering& l);
Value lower_broadcast(const Lowering& l);
Value lower_reshape(const Lowering& l);
Value lower_slice(const Lowering& l);
Value lower_contiguous(const Lowering& l);

// lower_arithmetic.cpp
Value lower_elementwise(const Lowering& l);
Value lower_reduce(const Lowering& l);
/// An item that is one part of a mean has the whole's count as its parameter.
Value lower_mean(const Lowering& l);
Sym reduced_count(Symbols& symbols, const Syms& space, AxisMask axes);
/// Stores `reduction` of an expression over some axes of its space, which keep an extent of 1.
Value store_reduction(const Lowering& l, Reduction reduction, ExprId input, const Syms& space,
                      AxisMask axes);

// lower_products.cpp
Value lower_matmul(const Lowering& l);
Value lower_projection(const Lowering& l);

// lower_actions.cpp
Value lower_action(const Lowering& l);
Value lower_routine(const Lowering& l);
Value lower_output(const Lowering& l);

// lower_ties.cpp
Value lower_alias(const Lowering& l);
Value lower_junction(const Lowering& l);

// lower_indexing.cpp
Value lower_gather(const Lowering& l);
Value lower_scatter(const Lowering& l);
Value lower_slice_update(const Lowering& l);
Value lower_concatenate(const Lowering& l);

}  // namespace mlx_like::plan

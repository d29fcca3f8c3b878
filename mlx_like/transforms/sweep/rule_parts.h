// What the primitives' rules for different transforms share. Ops run on the default stream.
#pragma once

#include <string_view>
#include <vector>

#include "mlx_like/array/array.h"

namespace mlx_like::rule_parts {

/// A node like this one, but of other inputs.
array with_inputs(const Node& node, Inputs inputs);
array with_inputs(const Node& node, Inputs inputs, Shape shape);

[[noreturn]] void fail_without_derivative(std::string_view op, const Node& node);

array sum_keeping(const array& a, AxisMask axes);

/// Undoes a transpose to this order of axes.
array untransposed(const array& a, const Integers& order);

/// For each element, the product of the others that a reduction over these axes combines it with.
array others_along(const array& x, AxisMask axes);

/// `g` where `x` is the extreme. An extreme of NaN equals nothing, and passes itself on.
array at_extreme(const array& x, const array& extreme, const array& g);

/// The index arrays of a gather or a scatter, which are its inputs from `first` on.
struct Indices {
  Indices(const Node& node, size_t first);

  array read(const array& a) const;
  array summed_into(const Shape& shape, const array& updates) const;

  std::vector<array> arrays;
  std::vector<int> axes;
};

/// For each update, its place in `target` times the other updates there, even where some are zero.
array other_factors(const Indices& indices, const array& target, const array& updates);

/// For each place of a scattered maximum or minimum `y`, how many of its values equal it, as
/// float32.
array count_of_extremes(const Indices& indices, const array& target, const array& updates,
                        const array& y);

/// The slice that `node` reads or writes, of another array.
array same_slice(const Node& node, const array& a, const Shape& counts);
array with_same_slice(const Node& node, const array& a, const array& update);

}  // namespace mlx_like::rule_parts

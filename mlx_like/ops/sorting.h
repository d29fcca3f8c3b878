// Sorts, selections and searches.
#pragma once

#include <string_view>
#include <vector>

#include "mlx_like/array/array.h"

namespace mlx_like {

// The order is ascending and stable, with NaN last. Complex numbers go by their real parts, and
// then by their imaginary ones. Positions are uint32. With no axis, `a` is flattened first.

/// The elements in that order along the axis.
array sort(const array& a, int axis, StreamOrDevice s = {});
array sort(const array& a, StreamOrDevice s = {});
/// The positions from which `sort` takes its elements.
array argsort(const array& a, int axis, StreamOrDevice s = {});
array argsort(const array& a, StreamOrDevice s = {});

/// Element `kth` is where `sort` would put it, with no larger one before and no smaller one after.
array partition(const array& a, int64_t kth, int axis, StreamOrDevice s = {});
array partition(const array& a, int64_t kth, StreamOrDevice s = {});
/// The positions from which `partition` takes its elements.
array argpartition(const array& a, int64_t kth, int axis, StreamOrDevice s = {});
array argpartition(const array& a, int64_t kth, StreamOrDevice s = {});

/// The `k` largest elements, in no promised order.
array topk(const array& a, int64_t k, int axis, StreamOrDevice s = {});
array topk(const array& a, int64_t k, StreamOrDevice s = {});

/// The middle element, or the mean of the middle two; NaN if any is. Integers give float32.
array median(const array& a, const std::vector<int>& axes, bool keepdims = false,
             StreamOrDevice s = {});
array median(const array& a, int axis, bool keepdims = false, StreamOrDevice s = {});
array median(const array& a, bool keepdims, StreamOrDevice s = {});
array median(const array& a, StreamOrDevice s = {});

/// Where each value would go in a sorted vector: on the "left" or the "right" of its equals.
array searchsorted(const array& sorted_sequence, const array& values,
                   std::string_view side = "left", StreamOrDevice s = {});

}  // namespace mlx_like

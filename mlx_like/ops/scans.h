// Running sums, products and extremes.
#pragma once

#include "mlx_like/array/array.h"

namespace mlx_like {

// Each op runs along an axis, or with none along the flattened array, and with `reverse` from the
// end. Without `inclusive` an element is left out of its own result. Half types accumulate in
// float32.

/// The running sum. Bool gives int32, and any other integer keeps its width.
array cumsum(const array& a, int axis, bool reverse = false, bool inclusive = true,
             StreamOrDevice s = {});
array cumsum(const array& a, bool reverse = false, bool inclusive = true, StreamOrDevice s = {});

/// The running product.
array cumprod(const array& a, int axis, bool reverse = false, bool inclusive = true,
              StreamOrDevice s = {});
array cumprod(const array& a, bool reverse = false, bool inclusive = true, StreamOrDevice s = {});

/// The running maximum, which is NaN from the first NaN on.
array cummax(const array& a, int axis, bool reverse = false, bool inclusive = true,
             StreamOrDevice s = {});
array cummax(const array& a, bool reverse = false, bool inclusive = true, StreamOrDevice s = {});

/// The running minimum, likewise.
array cummin(const array& a, int axis, bool reverse = false, bool inclusive = true,
             StreamOrDevice s = {});
array cummin(const array& a, bool reverse = false, bool inclusive = true, StreamOrDevice s = {});

/// log(cumsum(exp(a))), without overflow. Integers give float32.
array logcumsumexp(const array& a, int axis, bool reverse = false, bool inclusive = true,
                   StreamOrDevice s = {});
array logcumsumexp(const array& a, bool reverse = false, bool inclusive = true,
                   StreamOrDevice s = {});

}  // namespace mlx_like

// Changing an array's dtype.
#pragma once

#include <string_view>

#include "mlx_like/array/array.h"

namespace mlx_like {

/// The values converted to another dtype.
array astype(const array& a, Dtype dtype, StreamOrDevice s = {});

/// The same bytes read as another dtype. If the sizes differ, the last axis grows or shrinks.
array view(const array& a, Dtype dtype, StreamOrDevice s = {});

/// A number as the operand of `op` beside an array of dtype `partner`. It takes that dtype unless
/// its kind (bool, integer, real, complex) is higher. An integer that does not fit is an error.
array weak_scalar(std::string_view op, bool value, Dtype partner);
array weak_scalar(std::string_view op, int64_t value, Dtype partner);
array weak_scalar(std::string_view op, uint64_t value, Dtype partner);
array weak_scalar(std::string_view op, double value, Dtype partner);
array weak_scalar(std::string_view op, complex64_t value, Dtype partner);

}  // namespace mlx_like

// Which borrowed memory must not be written. We never write to any, but an export of it, or of a
// view of it, has to pass the warning on.
#pragma once

#include "mlx_like/runtime/action.h"

namespace mlx_like {

/// Marks the memory that the tensor spans, for as long as its owner lives.
void mark_read_only(Tensor& tensor);

bool is_read_only(const std::byte* address);

}  // namespace mlx_like

#pragma once

#include "backend/cuda/driver/library.h"

namespace mlx_like::cuda {

template <class Pointer>
Pointer entry_point(const Library& library, const char* name) {
  Pointer function = nullptr;
  library.find(name, function);
  return function;
}

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names.

/// Declares a member that points to a function of the Library in the earlier member `library`.
#define MLX_LIKE_ENTRY_POINT_AS(member, function) \
  decltype(&::function) member =                  \
      entry_point<decltype(&::function)>(library, MLX_LIKE_SYMBOL(function));
#define MLX_LIKE_ENTRY_POINT(function) MLX_LIKE_ENTRY_POINT_AS(function, function)

// NOLINTEND(bugprone-macro-parentheses)

}  // namespace mlx_like::cuda

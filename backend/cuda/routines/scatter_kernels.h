// The kernels of kernels/scatter, which give their parameters.
#pragma once

#include <string>

#include "mlx_like/runtime/step.h"

namespace mlx_like::cuda {

/// What selects the kernels that move a scatter's updates.
struct ScatterVariant {
  Combine combine;
  Dtype dtype;
  /// The neighbouring columns that a thread takes.
  int columns;
  /// That of the sorted rows' numbers.
  Dtype row_dtype;
};

std::string narrow_rows_source();
std::string add_up_source(const ScatterVariant& variant);
std::string scatter_source(const ScatterVariant& variant);

std::string claim_rows_source();
std::string assign_owned_source(const ScatterVariant& variant);

}  // namespace mlx_like::cuda

// A strided product whose width is no whole number of vectors, as a large aligned part and thin
// edges. Its factors are aligned.
#pragma once

#include "mlx_like/plan/lower/lowering.h"

namespace mlx_like::plan {

/// The elements of a half type in a vector.
inline constexpr int64_t kHalvesInVector = kVectorAlignment / 2;

/// For an output whose rows start on vectors.
void add_bulk_and_rest(const Lowering& l, const ProductStep& step);

/// For one dense output, and factors that both lie along k.
void add_interleaved(const Lowering& l, const ProductStep& step);

}  // namespace mlx_like::plan

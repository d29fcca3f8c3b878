#pragma once

#include "mlx_like/plan/lower/draft.h"

namespace mlx_like::plan {

/// Spares a float32 product with a short side, such as an adapter's, its one large float32 matrix,
/// where the backend has thin products (routines/thin_product.h):
///  - a factor that was widened from halves, and perhaps scaled, is read as those halves;
///  - a result that is only rounded to halves, perhaps once it is scaled, is stored that way, and
///    added to stored halves if that is all that happens to it.
void use_thin_products(Draft& draft);

}  // namespace mlx_like::plan

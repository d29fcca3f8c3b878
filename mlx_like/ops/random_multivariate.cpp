#include "mlx_like/base/error.h"
#include "mlx_like/ops/elementwise.h"
#include "mlx_like/ops/linalg.h"
#include "mlx_like/ops/parts/factors.h"
#include "mlx_like/ops/products.h"
#include "mlx_like/ops/random.h"
#include "mlx_like/ops/views.h"

namespace mlx_like::random {

array multivariate_normal(const array& mean, const array& cov, const Shape& shape, Dtype dtype,
                          const OptionalKey& key, StreamOrDevice s) {
  constexpr std::string_view kOp = "multivariate_normal";
  if (dtype != float32) fail(kOp, "The dtype must be float32, not ", dtype, ".");
  if (mean.ndim() < 1 || cov.ndim() < 2 || cov.shape(-1) != mean.shape(-1) ||
      cov.shape(-2) != mean.shape(-1)) {
    fail(kOp, "The mean and the covariance need the shapes (..., n) and (..., n, n), not ",
         mean.shape(), " and ", cov.shape(), ".");
  }
  check_shape(kOp, shape);
  Shape rows = broadcast_shapes(kOp, shape, Shape(mean.shape().begin(), mean.shape().end() - 1));
  rows = broadcast_shapes(kOp, rows, factors::batch_shape(cov));
  rows.push_back(mean.shape(-1));

  // Unlike a Cholesky factor, this root exists for a singular covariance too.
  const std::vector<array> usv = linalg::svd(astype(cov, float32, s), /*compute_uv=*/true, s);
  const array root = matmul(multiply(usv[0], expand_dims(sqrt(usv[1], s), -2, s), s), usv[2], s);
  const array noise = expand_dims(normal(rows, float32, key, s), -2, s);
  return add(mean, squeeze(matmul(noise, root, s), -2, s), s);
}

}  // namespace mlx_like::random

#include "mlx_like/transforms/batching/user_rules.h"

#include "mlx_like/base/error.h"
#include "mlx_like/ops/cast.h"
#include "mlx_like/ops/views.h"
#include "mlx_like/transforms/batching/vmap_rules.h"
#include "mlx_like/transforms/vmap.h"

namespace mlx_like {
namespace {

constexpr std::string_view kOp = "custom_function";

}  // namespace

Tangents checked_tangents(std::string_view transform, Tangents results, const Arrays& arrays) {
  if (results.size() != arrays.size()) {
    fail(kOp, "The ", transform, " rule gives ", results.size(), " arrays, but must give ",
         arrays.size(), ".");
  }
  for (size_t i = 0; i < results.size(); ++i) {
    std::optional<array>& result = results[i];
    if (!result) continue;
    if (result->shape() != arrays[i].shape()) {
      fail(kOp, "Array ", i, " of the ", transform, " rule has shape ", result->shape(),
           ", but must have shape ", arrays[i].shape(), ".");
    }
    result = astype(*result, arrays[i].dtype());
  }
  return results;
}

Arrays with_batch_in_front(const Arrays& outputs, const std::vector<int>& axes, int64_t size) {
  if (outputs.size() != axes.size()) {
    fail(kOp, "The vmap rule gives ", outputs.size(), " outputs, but ", axes.size(), " axes.");
  }
  Batch batch{size, outputs, {}};
  for (size_t i = 0; i < outputs.size(); ++i) {
    batch.mapped.push_back(axes[i] != kUnmapped);
    if (axes[i] == kUnmapped) continue;
    batch.arrays[i] = moveaxis(outputs[i], checked_axis(kOp, axes[i], outputs[i].shape()), 0);
  }
  return batch.all_full();
}

}  // namespace mlx_like

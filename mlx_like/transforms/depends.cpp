#include "mlx_like/transforms/depends.h"

#include "mlx_like/graph/ties.h"
#include "mlx_like/transforms/sweep/sweep.h"

namespace mlx_like {

Arrays depends(const Arrays& inputs, const Arrays& dependencies) {
  const Stream stream = to_stream({});
  Arrays outputs;
  for (const array& input : inputs) {
    Inputs tied = nodes_of(dependencies);
    tied.insert(tied.begin(), input.node());
    outputs.emplace_back(
        make_node(primitives::dependent, input.shape(), input.dtype(), stream, std::move(tied)));
  }
  return outputs;
}

}  // namespace mlx_like

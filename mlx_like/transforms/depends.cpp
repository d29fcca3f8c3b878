#include "mlx_like/transforms/depends.h"

#include "mlx_like/graph/ties.h"
#include "mlx_like/transforms/sweep/sweep.h"

namespace mlx_like {

Arrays depends(const Arrays& inputs, const Arrays& dependencies) {
  const Stream stream = to_stream({});
  Arrays outputs;
  if (inputs.size() > 1 && dependencies.size() > 1) {
    Inputs tied = nodes_of(dependencies);
    tied.insert(tied.begin(), array(true).node());
    const NodeRef all = make_node(primitives::dependent, {}, bool_, stream, std::move(tied));
    for (const array& input : inputs) {
      outputs.emplace_back(make_node(primitives::jointly_dependent, input.shape(), input.dtype(),
                                     stream, {input.node(), all}));
    }
    return outputs;
  }
  for (const array& input : inputs) {
    Inputs tied = nodes_of(dependencies);
    tied.insert(tied.begin(), input.node());
    outputs.emplace_back(
        make_node(primitives::dependent, input.shape(), input.dtype(), stream, std::move(tied)));
  }
  return outputs;
}

}  // namespace mlx_like

#include "mlx_like/transforms/commit.h"

#include "mlx_like/graph/ties.h"
#include "mlx_like/ops/cast.h"

namespace mlx_like {

std::vector<array> commit(const std::vector<array>& updated, const std::vector<array>& earlier) {
  const Stream stream = to_stream({});
  std::vector<size_t> positions;
  Inputs tentatives;
  for (size_t i = 0; i < updated.size(); ++i) {
    const array& value = updated[i];
    if (value.node().get() == earlier[i].node().get() || value.shape() != earlier[i].shape() ||
        value.size() == 0) {
      continue;
    }
    positions.push_back(i);
    tentatives.push_back(
        make_node(primitives::tentative, value.shape(), value.dtype(), stream,
                  {value.node(), astype(earlier[i], value.dtype(), stream).node()}));
  }
  if (positions.empty()) return updated;

  const NodeRef all = make_node(primitives::commit, {0}, uint8, stream, tentatives);
  std::vector<array> results = updated;
  for (size_t i = 0; i < positions.size(); ++i) {
    const NodeRef& value = tentatives[i];
    results[positions[i]] =
        array(make_node(primitives::committed, value->shape, value->dtype, stream, {value, all}));
  }
  return results;
}

}  // namespace mlx_like

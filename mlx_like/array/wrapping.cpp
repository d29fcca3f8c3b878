#include "mlx_like/array/wrapping.h"

#include "mlx_like/graph/contents.h"

namespace mlx_like {

array wrap(BufferRef buffer, const Tensor& elements) {
  NodeRef node = make_node(primitives::input, elements.shape, elements.dtype, {}, {});
  auto* contents = new Contents;
  contents->offset =
      (elements.data - buffer->memory()) / static_cast<int64_t>(size_of(elements.dtype));
  contents->strides = elements.strides;
  contents->storage = std::make_shared<Storage>(std::move(buffer));
  node->contents = contents;
  return array(std::move(node));
}

std::pair<int64_t, int64_t> span_of(const Shape& shape, const Strides& strides) {
  std::pair<int64_t, int64_t> span;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t reach = (shape[axis] - 1) * strides[axis];
    (reach < 0 ? span.first : span.second) += reach;
  }
  return span;
}

}  // namespace mlx_like

#include "python/src/interop/view_layout.h"

#include <algorithm>
#include <functional>

#include "mlx_like/array/reading.h"
#include "mlx_like/base/integers.h"
#include "mlx_like/graph/contents.h"
#include "mlx_like/ops/slicing.h"
#include "mlx_like/ops/views.h"

namespace mlx_like::python {
namespace {

Strides byte_strides_of(const array& dense) {
  Strides strides = row_major_strides(dense.shape());
  for (int64_t& stride : strides) stride *= static_cast<int64_t>(dense.itemsize());
  return strides;
}

}  // namespace

ViewLayout layout_of(const array& value, ViewRequest request) {
  ViewLayout dense{value, {}, byte_strides_of(value)};
  if (!request.takes_strides || value.size() <= 1) return dense;
  compute(value, plan::Destination::host);
  const Contents& contents = *value.node()->contents.load(std::memory_order_acquire);
  const Shape& shape = value.shape();
  if (is_row_major(shape, contents.strides)) return dense;

  Shape distinct = shape;
  for (int axis = 0; axis < value.ndim(); ++axis) {
    if (contents.strides[axis] == 0) distinct[axis] = 1;
  }
  std::vector<int> axes = consecutive(shape.size());
  std::ranges::stable_sort(axes, std::greater{}, [&](int axis) { return contents.strides[axis]; });
  Shape sorted_shape;
  Strides sorted_strides;
  for (const int axis : axes) {
    sorted_shape.push_back(distinct[axis]);
    sorted_strides.push_back(contents.strides[axis]);
  }
  // Elements with gaps between them are packed, since their span could be far larger.
  const bool repeats = distinct != shape;
  if (repeats ? request.writes || !request.takes_repeats
              : !is_row_major(sorted_shape, sorted_strides))
    return dense;

  ViewLayout layout{transpose(slice(value, Shape(shape.size(), 0), distinct), axes),
                    std::vector<int>(shape.size()), Strides(shape.size())};
  const Strides steps = byte_strides_of(layout.elements);
  for (int place = 0; place < value.ndim(); ++place) {
    const int axis = axes[place];
    layout.order[axis] = place;
    layout.strides[axis] = distinct[axis] == shape[axis] ? steps[place] : 0;
  }
  return layout;
}

}  // namespace mlx_like::python

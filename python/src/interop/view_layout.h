// How an array's elements lie in the views that the buffer protocol gives.
#pragma once

#include <vector>

#include "mlx_like/array/array.h"

namespace mlx_like::python {

struct ViewRequest {
  bool takes_strides;
  bool writes;
  bool takes_repeats;
};

struct ViewLayout {
  /// Its row-major elements are the views' memory.
  array elements;
  /// The axis of `elements` for each of the array's. Empty if the two are the same.
  std::vector<int> order;
  /// In bytes.
  Strides strides;
};

/// A transpose or a broadcast keeps its strides if the request allows. It computes the array.
ViewLayout layout_of(const array& value, ViewRequest request);

}  // namespace mlx_like::python

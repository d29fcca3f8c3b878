#include "mlx_like/transforms/vmap.h"

#include "mlx_like/base/error.h"
#include "mlx_like/ops/views.h"
#include "mlx_like/transforms/batching/batching.h"

namespace mlx_like {
namespace {

std::vector<int> one_for_each(std::string_view what, const std::vector<int>& axes, size_t count) {
  if (axes.empty()) return std::vector(count, 0);
  if (axes.size() != count) fail("vmap", "There are ", axes.size(), " axes for ", count, what);
  return axes;
}

void check_axis(std::string_view what, int axis, const Shape& shape) {
  if (axis >= 0 && axis < std::ssize(shape)) return;
  fail<AxisError>("vmap", "Axis ", axis, " is out of range for ", what, " of shape ", shape, ".");
}

Batch batch_along(const Arrays& inputs, const std::vector<int>& axes) {
  Batch batch{-1, inputs, {}};
  for (size_t i = 0; i < inputs.size(); ++i) {
    batch.mapped.push_back(axes[i] != kUnmapped);
    if (axes[i] == kUnmapped) continue;
    check_axis("an input", axes[i], inputs[i].shape());
    const int64_t size = inputs[i].shape()[axes[i]];
    if (batch.size >= 0 && size != batch.size) {
      fail("vmap", "The mapped axes must have one extent, but have ", batch.size, " and ", size,
           ".");
    }
    batch.size = size;
    batch.arrays[i] = moveaxis(inputs[i], axes[i], 0);
  }
  if (batch.size < 0) fail("vmap", "At least one input must have an axis to map over.");
  return batch;
}

}  // namespace

Arrays call_mapped(const Function& function, const Arrays& inputs, const std::vector<int>& in_axes,
                   const std::vector<int>& out_axes) {
  const Batch batch = apply_to_batch(
      function, batch_along(inputs, one_for_each(" inputs.", in_axes, inputs.size())));
  Arrays outputs = batch.arrays;
  const std::vector<int> axes = one_for_each(" outputs.", out_axes, outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (axes[i] != kUnmapped) {
      const array all = batch.full(i);
      check_axis("an output", axes[i], all.shape());
      outputs[i] = moveaxis(all, 0, axes[i]);
    } else if (batch.mapped[i]) {
      fail("vmap", "Output ", i, " depends on a mapped input, so it needs an axis.");
    }
  }
  return outputs;
}

Function vmap(Function function, std::vector<int> in_axes, std::vector<int> out_axes) {
  return [function = std::move(function), in_axes = std::move(in_axes),
          out_axes = std::move(out_axes)](const Arrays& inputs) {
    return call_mapped(function, inputs, in_axes, out_axes);
  };
}

UnaryFunction vmap(UnaryFunction function, int in_axis, int out_axis) {
  return [=, function = std::move(function)](const array& a) {
    const Function listed = [&](const Arrays& x) { return Arrays{function(x[0])}; };
    return call_mapped(listed, {a}, {in_axis}, {out_axis})[0];
  };
}

BinaryFunction vmap(BinaryFunction function, int in_axis_a, int in_axis_b, int out_axis) {
  return [=, function = std::move(function)](const array& a, const array& b) {
    const Function listed = [&](const Arrays& x) { return Arrays{function(x[0], x[1])}; };
    return call_mapped(listed, {a, b}, {in_axis_a, in_axis_b}, {out_axis})[0];
  };
}

}  // namespace mlx_like

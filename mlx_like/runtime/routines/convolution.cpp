#include "mlx_like/runtime/routines/convolution.h"

#include <algorithm>

namespace mlx_like {

int64_t Convolution::Axis::far_padding() const {
  const int64_t least = (result - 1) * stride + (taps - 1) * dilation + 1 - image - padding;
  return std::clamp(padding, least, least + stride - 1);
}

Convolution::Convolution(const RoutineRun& run)
    : made(run.options<Options>().made), dtype(run.outputs[0].dtype) {
  const auto tensor = [&](Part part) -> const Tensor& {
    if (part == made) return run.outputs[0];
    return run.inputs[part == input_part(made, 0) ? 0 : 1];
  };
  const Tensor& x = tensor(Part::image);
  const Tensor& w = tensor(Part::filter);
  const Tensor& y = tensor(Part::result);
  image = x.data;
  filter = w.data;
  result = y.data;
  batch = x.shape[0];
  image_channels = w.shape.back();
  groups = x.shape.back() / image_channels;
  result_channels = y.shape.back() / groups;
  const size_t count = x.shape.size() - 2;
  for (size_t i = 0; i < count; ++i) {
    const int64_t* const steps = &run.parameters[3 * i];
    axes[kAxes - count + i] = {x.shape[i + 1], w.shape[i + 1], y.shape[i + 1],
                               steps[0],       steps[1],       steps[2]};
  }
}

}  // namespace mlx_like

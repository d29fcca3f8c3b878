#include "mlx_like/ops/nodes/projection.h"

#include "mlx_like/ops/creation.h"

namespace mlx_like {

Projection Projection::of(const RoutineUse& use, const std::vector<array>& inputs) {
  const auto options = options_from<ProductOptions>(use.options);
  Projection p{.x = inputs[0],
               .weights = inputs[1],
               .format = options.format,
               .along_k = options.along_k,
               .selection = options.selection,
               .widens = use.outputs[0].dtype != inputs[0].dtype()};
  if (!p.format.is_dense()) p.scales = inputs[2];
  if (p.format.has_biases()) p.biases = inputs[3];
  if (p.selection != WeightSelection::shared) p.selector = inputs.back();
  return p;
}

Projection Projection::of(const RoutineUse& use) {
  std::vector<array> inputs;
  for (const RoutineUse::Input& input : use.inputs) inputs.push_back(input.value);
  return of(use, inputs);
}

int64_t Projection::width() const {
  return along_k ? weights.shape(-2) : scales.value().shape(-1) * format.group_size;
}

array Projection::apply(StreamOrDevice s) const {
  Shape shape = selector ? selector->shape() : x.shape();
  if (selection != WeightSelection::gathered) shape.pop_back();
  if (selector) shape.push_back(x.shape(-2));
  shape.push_back(width());
  const Dtype dtype = widens ? accumulator_of(x.dtype()) : x.dtype();
  if (x.size() == 0 || element_count(shape) == 0) return zeros(shape, dtype, s);

  const bool has_many_rows = !selector && x.size() / x.shape().back() > ProductStep::kFewRows;
  RoutineUse use{
      Routine::projection,
      words_of(ProductOptions{format, along_k, selection, has_many_rows}),
      {{x}, {weights, format.is_dense() ? OperandLayout::anyhow : OperandLayout::row_major}},
      {{std::move(shape), dtype}}};
  for (const std::optional<array>* input : {&scales, &biases, &selector}) {
    if (*input) use.inputs.push_back({**input});
  }
  return use.apply(s)[0];
}

}  // namespace mlx_like

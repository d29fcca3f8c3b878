#include "mlx_like/ops/elementwise.h"
#include "mlx_like/ops/nodes/convolution_node.h"
#include "mlx_like/ops/views.h"
#include "mlx_like/transforms/rules/rules.h"

namespace mlx_like {
namespace {

using Part = Convolution::Part;

Part made_by(const RoutineUse& use) { return options_from<Convolution::Options>(use.options).made; }

const Shape& shape_of(const RoutineUse& use, Part part) {
  const Part made = made_by(use);
  if (part == made) return use.outputs[0].shape;
  return use.inputs[part == Convolution::input_part(made, 0) ? 0 : 1].value.shape();
}

Tangents convolution_vjp(const RoutineUse& use, const std::vector<array>& /*outputs*/,
                         const Tangents& cotangents, const std::vector<bool>& wanted) {
  const Part made = made_by(use);
  Tangents gradients(2);
  for (size_t i = 0; i < 2; ++i) {
    if (!wanted[i]) continue;
    const array& other = use.inputs[1 - i].value;
    const bool other_is_first = Convolution::input_part(made, 1 - i) < made;
    gradients[i] = nodes::convolution(
        Convolution::input_part(made, i), other_is_first ? other : *cotangents[0],
        other_is_first ? *cotangents[0] : other, use.inputs[i].value.shape(), use.parameters);
  }
  return gradients;
}

Tangents convolution_jvp(const RoutineUse& use, const std::vector<array>& /*outputs*/,
                         const Tangents& tangents) {
  std::optional<array> total;
  for (size_t i = 0; i < 2; ++i) {
    if (!tangents[i]) continue;
    RoutineUse moved = use;
    moved.inputs[i].value = *tangents[i];
    const array term = moved.apply({})[0];
    total = total ? add(*total, term) : term;
  }
  return {total};
}

/// Where the mapped axis joins one of a part's own, which becomes (outer, mapped, the rest).
struct Seam {
  array join(const array& a) const {
    return flatten(moveaxis(unflatten(a, axis + 1, {outer, -1}), 0, axis + 1), axis, axis + 2);
  }
  array part(const array& a, int64_t count) const {
    return flatten(moveaxis(unflatten(a, axis, {outer, count, -1}), axis + 1, 0), axis + 1,
                   axis + 2);
  }

  int axis;
  int64_t outer;
};

/// The examples lie along the axis that the other two parts share: the batch, or the channels of
/// each group. If every part is mapped, they are more groups.
Seam seam_of(const RoutineUse& use, Part part, std::optional<Part> unmapped) {
  const Shape& filter = shape_of(use, Part::filter);
  const int last = static_cast<int>(filter.size()) - 1;
  const int channels = part == Part::filter ? 0 : last;
  if (!unmapped) return {channels, 1};
  if (unmapped == Part::filter) return {0, 1};
  if (unmapped == Part::result && part == Part::filter) return {last, 1};
  return {channels, shape_of(use, Part::image).back() / filter.back()};
}

std::vector<array> convolution_vmap(const RoutineUse& use, const std::vector<array>& inputs,
                                    const std::vector<bool>& mapped) {
  const Part made = made_by(use);
  std::optional<Part> unmapped;
  if (!mapped[0] || !mapped[1]) unmapped = Convolution::input_part(made, mapped[0] ? 1 : 0);
  const auto joined = [&](size_t i) {
    if (!mapped[i]) return inputs[i];
    return seam_of(use, Convolution::input_part(made, i), unmapped).join(inputs[i]);
  };
  const int64_t count = inputs[mapped[0] ? 0 : 1].shape(0);
  const Seam seam = seam_of(use, made, unmapped);
  Shape shape = use.outputs[0].shape;
  shape[seam.axis] *= count;
  return {seam.part(
      nodes::convolution(made, joined(0), joined(1), std::move(shape), use.parameters), count)};
}

}  // namespace

const RoutineRules kConvolutionRules{convolution_vjp, convolution_jvp, convolution_vmap};

}  // namespace mlx_like

#include "mlx_like/ops/einsum.h"

#include "mlx_like/graph/transform_scope.h"
#include "mlx_like/ops/cast.h"
#include "mlx_like/ops/elementwise.h"
#include "mlx_like/ops/indexing.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/parts/einsum_order.h"
#include "mlx_like/ops/products.h"
#include "mlx_like/ops/reductions.h"
#include "mlx_like/ops/views.h"

namespace mlx_like {
namespace {

using contraction::Equation;
using contraction::Labels;
using contraction::LabelSet;
using contraction::set_of;

/// An array with a different label on each axis.
struct Factor {
  array value;
  Labels labels;
};

Equation equation_of(std::string_view op, const std::string& subscripts,
                     const std::vector<array>& operands) {
  std::vector<Shape> shapes;
  shapes.reserve(operands.size());
  for (const array& operand : operands) shapes.push_back(operand.shape());
  return {op, subscripts, shapes};
}

Labels among(Labels labels, const LabelSet& set) {
  std::erase_if(labels, [&](char label) { return !set[label]; });
  return labels;
}

std::vector<int> axes_of(const Factor& factor, const Labels& labels) {
  std::vector<int> axes;
  for (const char label : labels) axes.push_back(static_cast<int>(factor.labels.find(label)));
  return axes;
}

/// Drops the axes of extent 1, and takes the diagonals.
Factor factor_of(const array& operand, const Labels& labels, const LabelSet& varying,
                 StreamOrDevice s) {
  Factor factor{squeeze(operand, s), among(labels, varying)};
  for (size_t axis = 0; axis < factor.labels.size();) {
    const char label = factor.labels[axis];
    const size_t twin = factor.labels.find(label, axis + 1);
    if (twin == Labels::npos) {
      ++axis;
      continue;
    }
    factor.value = diagonal(factor.value, 0, static_cast<int>(axis), static_cast<int>(twin), s);
    factor.labels.erase(twin, 1).erase(axis, 1).push_back(label);
  }
  return factor;
}

Factor summed_to(const Factor& factor, const LabelSet& kept, StreamOrDevice s) {
  const Labels summed = among(factor.labels, ~kept);
  if (summed.empty()) return factor;
  return {sum(factor.value, axes_of(factor, summed), /*keepdims=*/false, s),
          among(factor.labels, kept)};
}

/// The factor's axes in this order, with extent 1 for the labels that it lacks.
array aligned(const Factor& factor, const Labels& order, StreamOrDevice s) {
  const LabelSet own = set_of(factor.labels);
  AxisMask missing = 0;
  for (size_t axis = 0; axis < order.size(); ++axis) {
    if (!own[order[axis]]) missing |= nodes::axis_bit(axis);
  }
  const array sorted = transpose(factor.value, axes_of(factor, among(order, own)), s);
  return nodes::insert_axes(sorted, missing, s);
}

Factor product(const Equation& equation, const Factor& first, const Factor& second,
               const LabelSet& kept, StreamOrDevice s) {
  const Factor a = summed_to(first, kept | set_of(second.labels), s);
  const Factor b = summed_to(second, kept | set_of(first.labels), s);
  const LabelSet shared = set_of(a.labels) & set_of(b.labels);
  const Labels batch = among(a.labels, shared & kept);
  const Labels depth = among(a.labels, shared & ~kept);
  const Labels rows = among(a.labels, ~shared);
  const Labels columns = among(b.labels, ~shared);
  const Labels result = batch + rows + columns;

  if (depth.empty() || !is_inexact(a.value.dtype())) {
    const Labels all = result + depth;
    check_shape("einsum", equation.shape_of(all));
    return summed_to({multiply(aligned(a, all, s), aligned(b, all, s), s), all}, kept, s);
  }
  const auto matrices = [&](const Factor& factor, const Labels& down, const Labels& across) {
    Shape shape = equation.shape_of(batch);
    shape.push_back(element_count(equation.shape_of(down)));
    shape.push_back(element_count(equation.shape_of(across)));
    return reshape(aligned(factor, batch + down + across, s), shape, s);
  };
  check_shape("einsum", equation.shape_of(result));
  const array ab = matmul(matrices(a, rows, depth), matrices(b, depth, columns), s);
  return {reshape(ab, equation.shape_of(result), s), result};
}

}  // namespace

array einsum(const std::string& subscripts, const std::vector<array>& operands, StreamOrDevice s) {
  const Equation equation = equation_of("einsum", subscripts, operands);
  Dtype dtype = operands[0].dtype();
  for (const array& operand : operands) dtype = promote_types(dtype, operand.dtype());
  LabelSet present;
  for (const Labels& labels : equation.inputs) present |= set_of(labels);
  // Integers are widened first, so that neither the order nor an extent of 1 changes the result.
  if (present != set_of(equation.output) && !is_inexact(dtype) && size_of(dtype) < 4) {
    dtype = is_unsigned(dtype) ? uint32 : int32;
  }

  std::vector<Factor> factors;
  factors.reserve(operands.size());
  for (size_t i = 0; i < operands.size(); ++i) {
    factors.push_back(
        factor_of(astype(operands[i], dtype, s), equation.inputs[i], equation.varying[i], s));
  }
  for (const contraction::Step& step : greedy_order(equation)) {
    factors.push_back(product(equation, factors[step.first], factors[step.second], step.kept, s));
    factors.erase(factors.begin() + step.second);
    factors.erase(factors.begin() + step.first);
  }
  return aligned(summed_to(factors[0], set_of(equation.output), s), equation.output, s);
}

std::pair<std::vector<std::vector<int>>, std::string> einsum_path(
    const std::string& subscripts, const std::vector<array>& operands) {
  const Equation equation = equation_of("einsum_path", subscripts, operands);
  LabelSet all;
  for (const LabelSet& labels : equation.varying) all |= labels;
  std::vector<std::vector<int>> path;
  std::string text = concat(subscripts, "\n  in one loop: ", equation.volume(all), " terms\n");
  for (const contraction::Step& step : greedy_order(equation)) {
    path.push_back({step.first, step.second});
    text +=
        concat("  step ", nodes::axes_to_string(path.back()), ": ", equation.volume(step.involved),
               " terms give ", equation.volume(step.kept), " elements\n");
  }
  if (path.empty()) path.push_back({0});
  return {path, text};
}

array vecdot(const array& a, const array& b, int axis, StreamOrDevice s) {
  const array left = moveaxis(a, checked_axis("vecdot", axis, a.shape()), -1, s);
  const array right = moveaxis(b, checked_axis("vecdot", axis, b.shape()), -1, s);
  if (left.shape().back() != right.shape().back()) {
    fail("vecdot", "Shapes ", a.shape(), " and ", b.shape(), " differ on axis ", axis, ".");
  }
  // The product below would broadcast extents that the test above refuses.
  note_use_of_extents();
  broadcast_shapes("vecdot", left.shape(), right.shape());
  const Dtype dtype = promote_types(a.dtype(), b.dtype());
  const Dtype wide = is_half(dtype) ? float32 : dtype;
  const array terms = multiply(astype(conjugate(left, s), wide, s), astype(right, wide, s), s);
  const array total = sum(terms, -1, /*keepdims=*/false, s);
  return is_half(dtype) ? astype(total, dtype, s) : total;
}

array kron(const array& a, const array& b, StreamOrDevice s) {
  Shape left;
  Shape right;
  Shape shape;
  for (int back = std::max(a.ndim(), b.ndim()); back > 0; --back) {
    const int64_t blocks = back <= a.ndim() ? a.shape(-back) : 1;
    const int64_t block = back <= b.ndim() ? b.shape(-back) : 1;
    shape.push_back(nodes::checked_product("kron", blocks, block));
    if (blocks != 1) {
      left.push_back(blocks);
      right.push_back(1);
    }
    if (block != 1) {
      left.push_back(1);
      right.push_back(block);
    }
  }
  check_shape("kron", shape);
  return reshape(multiply(reshape(a, left, s), reshape(b, right, s), s), shape, s);
}

array matrix_transpose(const array& a, StreamOrDevice s) {
  if (a.ndim() < 2) fail("matrix_transpose", "Shape ", a.shape(), " has fewer than two axes.");
  return swapaxes(a, -1, -2, s);
}

array count_nonzero(const array& a, const std::vector<int>& axes, bool keepdims, StreamOrDevice s) {
  nodes::checked_axes("count_nonzero", axes, a.shape());
  return sum(astype(astype(a, bool_, s), int32, s), axes, keepdims, s);
}

array count_nonzero(const array& a, int axis, bool keepdims, StreamOrDevice s) {
  return count_nonzero(a, std::vector{axis}, keepdims, s);
}

array count_nonzero(const array& a, bool keepdims, StreamOrDevice s) {
  return sum(astype(astype(a, bool_, s), int32, s), keepdims, s);
}

}  // namespace mlx_like

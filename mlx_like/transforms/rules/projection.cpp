#include "mlx_like/ops/nodes/projection.h"

#include <algorithm>

#include "mlx_like/ops/creation.h"
#include "mlx_like/ops/indexing.h"
#include "mlx_like/ops/joining.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/operators.h"
#include "mlx_like/ops/parts/codes.h"
#include "mlx_like/ops/products.h"
#include "mlx_like/ops/reductions.h"
#include "mlx_like/ops/sorting.h"
#include "mlx_like/ops/views.h"
#include "mlx_like/transforms/rules/rules.h"

namespace mlx_like {
namespace {

using Selection = WeightSelection;

array rows_of(const array& a) { return reshape(a, {-1, a.shape(-1)}); }
array matrices_of(const array& a) { return reshape(a, {-1, a.shape(-2), a.shape(-1)}); }
int64_t matrix_count(const array& a) { return a.size() / (a.shape(-2) * a.shape(-1)); }

/// Σ over the segments of (g other), with each kept to its own columns. `g` is (segments, ·, ·).
array within_segments(const array& g, const array& other, const array& segments) {
  const array bounds = reshape(segments, {-1, 1, 2});
  const array columns = nodes::iota(other.shape(-1), int64, {});
  const array is_inside = columns >= nodes::slice_axis(bounds, 2, 0, 1, {}) &&
                          columns < nodes::slice_axis(bounds, 2, 1, 2, {});
  return sum(where(is_inside, matmul(g, other), nodes::literal(0, g.dtype())), 0);
}

void check_differentiable(std::string_view op, const Projection& p, bool of_weights,
                          bool of_scales) {
  if (!of_weights && (!of_scales || p.format.has_biases())) return;
  fail(op, "A quantized product has no derivative with respect to ",
       of_weights ? "its packed weights" : "scales that are uint8 codes", ". Freeze them.");
}

array x_cotangent(Projection p, const array& g) {
  if (p.selection == Selection::segments) {
    return within_segments(matrices_of(g), p.weights, p.selector.value());
  }
  const array x = std::exchange(p.x, g);
  p.widens = false;
  if (p.format.is_dense()) {
    p.weights = swapaxes(p.weights, -1, -2);
  } else {
    p.along_k = !p.along_k;
  }
  const array each = p.apply();
  if (each.size() == x.size()) return reshape(each, x.shape());
  return reshape(sum(reshape(each, {matrix_count(x), -1, x.shape(-2), x.shape(-1)}), 1), x.shape());
}

/// Of the weights' values, as (n, k) or (matrices, n, k).
array weight_cotangent(const Projection& p, const array& g) {
  if (!p.selector) return matmul(transpose(rows_of(g)), rows_of(p.x));
  if (p.selection == Selection::segments) {
    return within_segments(swapaxes(matrices_of(g), 1, 2), p.x, *p.selector);
  }
  // Once the rows are sorted by their matrix, each matrix sums one segment of them.
  const array indices = flatten(*p.selector);
  const array order = argsort(indices);
  const array repeats = nodes::literal(indices.size() / matrix_count(p.x), int64);
  const array inputs = take(matrices_of(p.x), floor_divide(order, repeats), 0);
  const array matrices = nodes::iota(matrix_count(p.weights), int64, {});
  // A sum is never stored, so the product waits for no step that has yet to be reached.
  const array edges = expand_dims(expand_dims(matrices, 1) + nodes::iota(2, int64, {}), 2);
  return Projection{.x = transpose(rows_of(take(matrices_of(g), order, 0))),
                    .weights = transpose(rows_of(inputs)),
                    .selector = sum(astype(indices < edges, int64), 2) * p.x.shape(-2),
                    .selection = Selection::segments}
      .apply();
}

Tangents vjp(const RoutineUse& use, const std::vector<array>& /*outputs*/,
             const Tangents& cotangents, const std::vector<bool>& wanted) {
  const Projection p = Projection::of(use);
  if (!p.format.is_dense()) check_differentiable("vjp", p, wanted[1], wanted[2]);
  const array g = astype(cotangents[0].value(), p.x.dtype());
  Tangents result(wanted.size());
  if (wanted[0]) result[0] = x_cotangent(p, g);
  if (p.format.is_dense() && wanted[1]) result[1] = weight_cotangent(p, g);
  if (!p.format.has_biases() || !(wanted[2] || wanted[3])) return result;

  const array& scales = p.scales.value();
  const Dtype wide = accumulator_of(g.dtype());
  const auto in_groups = [&](const array& a) {
    return reshape(astype(a, wide), {-1, p.format.group_size});
  };
  const auto total = [&](const array& groups) {
    return astype(reshape(sum(groups, 1), scales.shape()), scales.dtype());
  };
  const array dense = weight_cotangent(p, g);
  const array groups = in_groups(p.along_k ? dense : swapaxes(dense, -1, -2));
  if (wanted[2]) {
    const array steps = codes::unpack(p.weights, ones_like(scales), zeros_like(scales), {},
                                      p.format, wide, to_stream({}));
    result[2] = total(groups * in_groups(steps));
  }
  if (wanted[3]) result[3] = total(groups);
  return result;
}

/// The result is linear in x, in dense weights, and in the scales and biases together.
Tangents jvp(const RoutineUse& use, const std::vector<array>& /*outputs*/,
             const Tangents& tangents) {
  const Projection p = Projection::of(use);
  if (!p.format.is_dense()) {
    check_differentiable("jvp", p, tangents[1].has_value(), tangents[2].has_value());
  }
  std::optional<array> total;
  const auto add_term = [&](const auto& change) {
    Projection term = p;
    change(term);
    total = total ? *total + term.apply() : term.apply();
  };
  if (tangents[0]) add_term([&](Projection& term) { term.x = tangents[0].value(); });
  if (p.format.is_dense() && tangents[1]) {
    add_term([&](Projection& term) { term.weights = tangents[1].value(); });
  }
  if (p.format.has_biases() && (tangents[2] || tangents[3])) {
    const array zero = zeros_like(p.scales.value());
    add_term([&](Projection& term) {
      term.scales = tangents[2].value_or(zero);
      term.biases = tangents[3].value_or(zero);
    });
  }
  return {total};
}

std::vector<array> vmap(const RoutineUse& use, const std::vector<array>& inputs,
                        const std::vector<bool>& mapped) {
  const Projection one = Projection::of(use);
  const int64_t count =
      inputs[std::find(mapped.begin(), mapped.end(), true) - mapped.begin()].shape(0);
  const auto with_examples = [count](Shape shape) {
    shape.insert(shape.begin(), count);
    return shape;
  };
  const size_t weights_end = inputs.size() - (one.selector ? 1 : 0);
  const bool spreads_weights =
      one.selection == Selection::segments ||
      std::count(mapped.begin() + 1, mapped.begin() + static_cast<int>(weights_end), true) > 0;
  std::vector<array> all = inputs;
  for (size_t i = 0; i < all.size(); ++i) {
    if (!mapped[i] && (spreads_weights || i == 0 || i == weights_end)) {
      all[i] = broadcast_to(all[i], with_examples(all[i].shape()));
    }
  }
  Projection p = Projection::of(use, all);
  if (!spreads_weights) return {p.apply()};

  const array examples = nodes::iota(count, int64, {});
  const auto moved_by = [&](const array& selector, int64_t step) {
    return selector + nodes::along_axis(examples, 0, selector.ndim(), {}) * step;
  };
  if (p.selection == Selection::segments) {
    // The examples lie side by side along k.
    p.selector = moved_by(p.selector.value(), p.x.shape(-1));
    p.x = flatten(swapaxes(p.x, 0, 1), 1);
    p.weights = flatten(swapaxes(p.weights, 0, 1), 1);
    return {p.apply()};
  }
  if (!p.selector) p.x = reshape(p.x, {count, -1, p.x.shape(-1)});
  p.selector = p.selector ? moved_by(*p.selector, matrix_count(one.weights)) : examples;
  p.selection = Selection::gathered;
  if (p.format.is_dense()) p.weights = matrices_of(p.weights);
  return {reshape(p.apply(), with_examples(use.outputs[0].shape))};
}

}  // namespace

const RoutineRules kProjectionRules{vjp, jvp, vmap};

}  // namespace mlx_like

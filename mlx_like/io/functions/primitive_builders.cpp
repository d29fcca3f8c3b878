#include "mlx_like/base/integers.h"
#include "mlx_like/io/functions/builders.h"
#include "mlx_like/ops/elementwise.h"
#include "mlx_like/ops/fast.h"
#include "mlx_like/ops/indexing.h"
#include "mlx_like/ops/joining.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/nodes/shapeless.h"
#include "mlx_like/ops/products.h"
#include "mlx_like/ops/reductions.h"
#include "mlx_like/ops/statistics.h"
#include "mlx_like/ops/views.h"
#include "mlx_like/transforms/commit.h"

namespace mlx_like::functions {
namespace {

array literal(const Use& use) {
  const auto bits = use.option<int64_t>("bits");
  use.require(use.result().dtype != bool_ || bits == 0 || bits == 1, "a bool that is 0 or 1");
  return array(make_literal(&bits, use.result().dtype));
}

array iota(const Use& use) {
  const auto& [dtype, shape] = use.result();
  use.require(is_integer(dtype) && shape.size() == 1, "to give a vector of integers");
  return nodes::iota(shape[0], dtype, {});
}

bool has_right_dtypes(const Use& use, Op op) {
  const Dtype operand = use.inputs.back().dtype();
  const Dtype result = use.result().dtype;
  if (op == Op::cast) return true;
  if (op == Op::bitcast) return size_of(operand) == size_of(result) && result != bool_;
  if (op == Op::select)
    return use[0].dtype() == bool_ && use[1].dtype() == result && operand == result;
  return use[0].dtype() == operand && info(op).accepts(operand) &&
         info(op).result_dtype(operand) == result;
}

/// It makes the node itself, since the public ops would fold a random key, which is a literal.
array elementwise(const Use& use) {
  const auto& name = use.option<std::string>("function");
  const OpInfo* row = std::ranges::find(kOps, name, &OpInfo::name);
  if (row == std::end(kOps)) fail("elementwise", "There is no function '", name, "'.");
  const int64_t number = row - kOps;
  if (std::ssize(use.inputs) != row->arity || !has_right_dtypes(use, static_cast<Op>(number))) {
    fail(name, "It does not take these operands.");
  }
  Shape shape;
  Inputs inputs;
  for (const array& input : use.inputs) {
    shape = broadcast_shapes(name, shape, input.shape());
    inputs.push_back(input.node());
  }
  return array(make_node(primitives::elementwise, std::move(shape), use.result().dtype,
                         to_stream({}), std::move(inputs), {number}));
}

/// The parameters of a slice with these counts.
Integers region_of(const Use& use, const Shape& whole, const Shape& counts) {
  const auto& start = use.option<Shape>("start");
  const auto& step = use.option<Shape>("step");
  const size_t rank = whole.size();
  use.require(start.size() == rank && step.size() == rank && counts.size() == rank,
              "a start, a step and a count for each axis");
  Integers parameters(2 * rank, 0);
  for (size_t axis = 0; axis < rank; ++axis) {
    const __int128 last = start[axis] + __int128{step[axis]} * (counts[axis] - 1);
    const auto is_inside = [&](__int128 position) {
      return position >= 0 && position < whole[axis];
    };
    use.require(counts[axis] == 0 || (step[axis] != 0 && is_inside(start[axis]) && is_inside(last)),
                "a region within its array");
    parameters[axis] = counts[axis] > 0 ? start[axis] : 0;
    parameters[rank + axis] = counts[axis] > 1 ? step[axis] : 1;
  }
  return parameters;
}

array sliced(const Use& use) {
  const Shape& counts = use.result().shape;
  return array(make_node(primitives::slice, counts, use[0].dtype(), to_stream({}),
                         nodes::inputs_of(use[0]), {}, region_of(use, use[0].shape(), counts)));
}

array section(const Use& use) {
  const int axis = checked_axis("split", use.small("axis"), use[0].shape());
  const auto number = use.option<int64_t>("number");
  const auto count = use.option<int64_t>("count");
  use.require(number >= 0 && number < count, "a number below its count");
  if (use[0].shape()[axis] % count != 0) {
    fail("split", "Axis ", axis, " of shape ", use[0].shape(), " does not divide into ", count,
         " equal sections.");
  }
  return nodes::section(use[0], axis, number, count, {});
}

array regrouped(const Use& use) {
  const nodes::Regrouping how{use.small("first"), use.small("count"), use.option<Shape>("extents"),
                              use.small("leading"), use.small("trailing")};
  use.require(std::min({how.first, how.count, how.leading, how.trailing}) >= 0 &&
                  how.first + how.count <= use[0].ndim() &&
                  how.leading + how.trailing <= std::min(how.count, std::ssize(how.extents)),
              "axes that its input has");
  return reshape(use[0], how.shape_for("reshape", use[0].shape()));
}

array updated(const Use& use) {
  const array& target = use[1];
  use.require(use[0].dtype() == target.dtype(), "an update of its target's dtype");
  Integers region = region_of(use, target.shape(), use[0].shape());
  if (use[0].size() == 0) return target;
  return array(make_node(primitives::slice_update, target.shape(), target.dtype(), to_stream({}),
                         nodes::inputs_of(use[0], target), {}, std::move(region)));
}

array reduced(const Use& use) {
  const auto kind = use.choice<Reduction>("kind", kReductions);
  const std::vector<int> axes = use.axes();
  if (kind == Reduction::argmax || kind == Reduction::argmin) {
    use.require(axes.size() == 1, "one axis");
    return kind == Reduction::argmax ? argmax(use[0], axes[0], /*keepdims=*/true)
                                     : argmin(use[0], axes[0], /*keepdims=*/true);
  }
  const AxisMask mask = nodes::checked_axes("reduce", axes, use[0].shape());
  const Dtype dtype = use.result().dtype;
  const bool is_extreme = kind == Reduction::max || kind == Reduction::min;
  use.require(
      dtype == bool_ ? is_extreme : !is_extreme || nodes::reduced_count(use[0].shape(), mask) > 0,
      "elements for an extreme, and numbers for a sum or a product");
  return nodes::reduce(kind, use[0], mask, dtype, {});
}

std::vector<array> inputs_from(const Use& use, size_t first) {
  use.require(first < use.inputs.size(), "more inputs");
  return {use.inputs.begin() + static_cast<int>(first), use.inputs.end()};
}

array gathered(const Use& use) {
  const std::vector<array> indices = inputs_from(use, 1);
  return gather(use[0], indices, consecutive(indices.size()));
}

array scattered(const Use& use) {
  constexpr decltype(&scatter) kByCombine[] = {scatter, scatter_add, scatter_prod, scatter_max,
                                               scatter_min};
  const std::vector<array> indices = inputs_from(use, 2);
  return kByCombine[use.choice<size_t>("combine", kCombines)](use[1], indices, use[0],
                                                              consecutive(indices.size()), {});
}

array product(const Use& use) {
  return use.result().dtype == use[0].dtype() ? matmul(use[0], use[1])
                                              : wide_matmul(use[0], use[1]);
}

array normalised(const Use& use) {
  std::optional<array> weight;
  std::optional<array> bias;
  if (use.flag("weight")) weight = use[1];
  if (use.flag("bias")) bias = use[weight ? 2 : 1];
  const auto eps = use.option<double>("eps");
  return use.operation.name == "rms_norm" ? fast::rms_norm(use[0], weight, eps)
                                          : fast::layer_norm(use[0], weight, bias, eps);
}

std::vector<array> committed(const Use& use) {
  use.require(use.inputs.size() % 2 == 0, "an earlier value for each new one");
  const auto middle = use.inputs.begin() + std::ssize(use.inputs) / 2;
  return commit({use.inputs.begin(), middle}, {middle, use.inputs.end()});
}

array stopped(const Use& use) { return stop_gradient(use[0]); }
array stored(const Use& use) { return contiguous(use[0]); }
array repeated(const Use& use) { return broadcast_to(use[0], use.result().shape); }
array reshaped(const Use& use) { return reshape(use[0], use.result().shape); }
array transposed(const Use& use) { return transpose(use[0], use.axes()); }
array squeezed(const Use& use) { return squeeze(use[0], use.axes()); }
array expanded(const Use& use) { return expand_dims(use[0], use.axes()); }
array joined(const Use& use) { return concatenate(use.inputs, use.small("axis")); }
array averaged(const Use& use) { return mean(use[0], use.axes(), use.flag("keepdims")); }

constexpr Builder kBuilders[] = {{"literal", one<literal>},
                                 {"iota", one<iota>},
                                 {"elementwise", one<elementwise>},
                                 {"stop_gradient", one<stopped>},
                                 {"contiguous", one<stored>},
                                 {"broadcast", one<repeated>},
                                 {"reshape", one<reshaped>},
                                 {"regroup", one<regrouped>},
                                 {"transpose", one<transposed>},
                                 {"squeeze", one<squeezed>},
                                 {"expand_dims", one<expanded>},
                                 {"slice", one<sliced>},
                                 {"section", one<section>},
                                 {"slice_update", one<updated>},
                                 {"concatenate", one<joined>},
                                 {"reduce", one<reduced>},
                                 {"gather", one<gathered>},
                                 {"scatter", one<scattered>},
                                 {"matmul", one<product>},
                                 {"mean", one<averaged>},
                                 {"rms_norm", one<normalised>},
                                 {"layer_norm", one<normalised>},
                                 {"commit", committed}};

}  // namespace

std::span<const Builder> primitive_builders() { return kBuilders; }

}  // namespace mlx_like::functions

#include <algorithm>

#include "mlx_like/plan/lower/lowering.h"
#include "mlx_like/plan/lower/padding.h"
#include "mlx_like/runtime/devices.h"
#include "mlx_like/runtime/product.h"

namespace mlx_like::plan {
namespace {

/// Up to here the kernels for few rows beat BLAS.
constexpr int64_t kMaxSharedDepth = 32768;
/// A smaller matrix times one vector goes faster as a sum of products.
constexpr int64_t kMinSharedColumns = 128;
constexpr int64_t kMinSharedDepth = 512;

/// The axes of a product's space: the batch, then m, n and k.
struct ProductSpace {
  Syms batch;
  Sym m, n, k;

  Syms with(std::initializer_list<Sym> tail) const {
    Syms shape = batch;
    shape.append(tail.begin(), tail.end());
    return shape;
  }
};

/// A matrix-vector product is bound by memory, so it runs as a sum of products, which fuses.
Value lower_as_reduction(const Lowering& l, const ProductSpace& p) {
  const Syms space = p.with({p.m, p.n, p.k});
  const Dtype wide = accumulator_of(l.node.dtype);
  const auto factor = [&](ItemId id, bool is_left) {
    const auto rank = static_cast<int>(l.values[id].shape.size());
    AxisMap axes = trailing_axes(rank - 2, p.batch.size());
    axes.push_back(is_left ? rank - 2 : kNewAxis);
    axes.push_back(is_left ? kNewAxis : rank - 1);
    axes.push_back(is_left ? rank - 1 : rank - 2);
    return l.expressions.cast(l.values.broadcast(id, l.stream, space, axes), wide);
  };
  l.values.make_room_for(l.item.inputs, l.stream);
  const ExprId left = factor(l.item.inputs[0], true);
  const ExprId right = factor(l.item.inputs[1], false);
  const AxisMask last = AxisMask{1} << (space.size() - 1);
  const ExprId product = l.expressions.apply(Op::multiply, wide, {left, right});
  const Value sum = store_reduction(l, Reduction::sum, product, space, last);
  return {p.with({p.m, p.n}),
          l.expressions.viewed(sum.expr, axes_without(last, space.size()), l.symbols.zero()),
          {}};
}

/// The strides with which BLAS can read a matrix of this layout, if there are any. An axis of
/// extent 1 may take any stride.
std::optional<Syms> blas_strides(Symbols& symbols, const Layout& layout, const Syms& shape) {
  Syms strides = layout.strides;
  const size_t rank = shape.size();
  for (const size_t unit : {rank - 1, rank - 2}) {
    const size_t lead = 2 * rank - 3 - unit;
    if (shape[unit] != symbols.one() && !symbols.equal(strides[unit], symbols.one())) continue;
    if (shape[lead] != symbols.one() && symbols.less(strides[lead], shape[unit])) continue;
    strides[unit] = symbols.one();
    if (shape[lead] == symbols.one()) strides[lead] = shape[unit];
    return strides;
  }
  return {};
}

Access matrix_operand(const Lowering& l, ItemId id, size_t batch_rank) {
  const Syms shape = l.values[id].shape;
  const Expr* load = &l.values.in_memory(id, l.stream);
  if (!blas_strides(l.symbols, load->layout, shape)) load = &l.values.in_row_major(id, l.stream);
  const Syms strides = blas_strides(l.symbols, load->layout, shape).value();
  return {load->buffer, load->layout.offset,
          pick(strides, trailing_axes(shape.size(), batch_rank + 2), l.symbols.zero())};
}

/// Drops batch axes of extent 1, and folds into m those over which only x and the output move.
void simplify_batch(Symbols& symbols, ProductStep& step) {
  Syms& x = step.x.strides;
  Syms& weights = step.weights[0].values.strides;
  bool innermost = true;
  for (size_t axis = step.batch.size(); axis-- > 0;) {
    Sym& row_stride = x[x.size() - 2];
    if (step.batch[axis] != symbols.one()) {
      const bool single_row = step.m == symbols.one();
      innermost = innermost && weights[axis] == symbols.zero() && x.back() == symbols.one() &&
                  (single_row ? !symbols.less(x[axis], step.k)
                              : symbols.equal(x[axis], symbols.multiply(row_stride, step.m)));
      if (!innermost) continue;
      if (single_row) row_stride = x[axis];
      step.m = symbols.multiply(step.m, step.batch[axis]);
    }
    for (Syms* list : {&step.batch, &x, &weights}) list->erase(list->begin() + axis);
  }
}

int64_t vector_of(Dtype dtype) { return kVectorAlignment / static_cast<int64_t>(size_of(dtype)); }

/// Whether it is one product of row-major x, and all its lines are whole, aligned vectors.
bool has_whole_vectors(Symbols& symbols, const ProductStep& step) {
  if (!step.batch.empty() || !symbols.equal(step.x.strides, {step.k, symbols.one()})) return false;
  const Access& weights = step.weights[0].values;
  const Sym pitch = weights.strides[weights.strides[0] == symbols.one() ? 1 : 0];
  for (const Sym count : {step.k, pitch, step.x.offset, weights.offset}) {
    if (!symbols.is_multiple(count, vector_of(step.dtype))) return false;
  }
  return true;
}

/// Whether the time goes into reading weights that lie along k.
bool has_few_rows(Symbols& symbols, const ProductStep& step) {
  return is_half(step.dtype) && step.weights[0].values.strides[0] == symbols.one() &&
         has_whole_vectors(symbols, step) &&
         !symbols.less(symbols.constant(ProductStep::kFewRows), step.m) &&
         !symbols.less(symbols.constant(kMaxSharedDepth), step.k);
}

/// Whether the right factor is a stored matrix of halves, which the kernels for few rows read as
/// it lies, and which is large enough to keep a device busy that way.
bool is_matrix_of_weights(const Lowering& l, const ProductSpace& p) {
  Symbols& symbols = l.symbols;
  const Value& b = l.values[l.item.inputs[1]];
  const Expr& load = l.expressions[b.expr];
  if (b.shape.size() != 2 || load.code != Instruction::Code::load || !is_half(load.dtype) ||
      load.layout.strides[0] != symbols.one()) {
    return false;
  }
  const auto has_vectors = [&](Sym count) {
    return symbols.is_multiple(count, vector_of(load.dtype));
  };
  return !symbols.less(p.n, symbols.constant(kMinSharedColumns)) &&
         !symbols.less(p.k, symbols.constant(kMinSharedDepth)) &&
         !symbols.less(symbols.constant(kMaxSharedDepth), p.k) && has_vectors(p.k) &&
         has_vectors(load.layout.strides[1]) && has_vectors(load.layout.offset);
}

/// Gives the step a new buffer to fill, and returns its value.
Value add_output(const Lowering& l, ProductStep& step, const Syms& shape) {
  const Sym n = step.weights[0].n;
  Access& out = step.weights[0].out;
  out = {l.draft.new_buffer(shape, step.out_dtype()), l.symbols.zero(), {n, l.symbols.one()}};
  if (step.options.selection == WeightSelection::strided) {
    Sym stride = l.symbols.multiply(step.m, n);
    for (size_t axis = step.batch.size(); axis-- > 0;) {
      out.strides.insert(out.strides.begin(), stride);
      stride = l.symbols.multiply(stride, step.batch[axis]);
    }
  }
  return {shape, l.expressions.load(out.buffer, step.out_dtype(), row_major(l.symbols, shape)), {}};
}

/// See epilogues.h.
bool adds_vector(const Lowering& l) { return l.item.inputs.size() == 3; }

/// Adds the item's vector, if it has one, as the elementwise ops would have.
Value with_vector(const Lowering& l, Value product, Dtype dtype) {
  if (!adds_vector(l)) return product;
  const ItemId vector = l.item.inputs[2];
  const Syms shape = l.broadcast_shapes(product.shape, l.values[vector].shape);
  if (l.values.is_empty(shape)) return {shape, l.expressions.scalar(dtype, l.symbols.zero()), {}};
  l.values.make_room_for({vector}, l.stream);
  const ExprId term = l.expressions.cast(l.values.broadcast(vector, l.stream, shape), l.node.dtype);
  const ExprId sum = l.expressions.apply(Op::add, l.node.dtype, {product.expr, term});
  return {shape, l.expressions.cast(sum, dtype), {}};
}

/// Adds the step with the item's vector as its epilogue, if that can be a bias.
std::optional<Value> lower_with_bias(const Lowering& l, ProductStep& step, const Syms& shape) {
  const Sym n = step.weights[0].n;
  if (!adds_vector(l) || !has_whole_vectors(l.symbols, step) ||
      !l.symbols.equal(l.values[l.item.inputs[2]].shape[0], n) ||
      !l.symbols.is_multiple(n, vector_of(step.dtype))) {
    return {};
  }
  const Expr& load = l.values.in_memory(l.item.inputs[2], l.stream, OperandLayout::row_major);
  const Access bias{load.buffer, load.layout.offset, {l.symbols.zero(), l.symbols.one()}};
  step.widens = false;
  const Value sum = add_output(l, step, shape);
  const Access& out = step.weights[0].out;
  step.epilogue = FusedStep{bias_program(step.dtype), {step.m, n}, {out, bias, out}, {}};
  l.draft.add_step(l.stream, std::move(step));
  return sum;
}

}  // namespace

Value lower_matmul(const Lowering& l) {
  const Syms a = l.values[l.item.inputs[0]].shape;
  const Syms b = l.values[l.item.inputs[1]].shape;
  const ProductSpace p{l.broadcast_shapes({a.begin(), a.end() - 2}, {b.begin(), b.end() - 2}),
                       a[a.size() - 2], b.back(), a.back()};
  const Syms shape = p.with({p.m, p.n});
  const Dtype dtype = l.expressions[l.values[l.item.inputs[0]].expr].dtype;
  if (l.values.is_empty(shape) || p.k == l.symbols.zero())
    return with_vector(l, l.zeros(shape), dtype);

  const ProductCapabilities backend = backend_of(l.stream.device).product_capabilities();
  const bool is_vector = p.m == l.symbols.one() || p.n == l.symbols.one();
  // With a batch of vectors against one matrix, BLAS reads that matrix once.
  const auto is_shared = [&](const Syms& matrix) {
    return l.symbols.product(p.batch) != l.symbols.one() &&
           l.symbols.product({matrix.begin(), matrix.end() - 2}) == l.symbols.one();
  };
  const auto has_own_kernel = [&] {
    return backend.has_few_row_kernels && is_matrix_of_weights(l, p);
  };
  if (backend.reduces_vectors && is_vector && shape.size() < kMaxRank &&
      !(p.n != l.symbols.one() && (is_shared(b) || has_own_kernel()))) {
    return with_vector(l, lower_as_reduction(l, p), dtype);
  }

  ProductStep step{.options = {.selection = WeightSelection::strided},
                   .dtype = dtype,
                   .widens = dtype != l.node.dtype,
                   .batch = p.batch,
                   .m = p.m,
                   .k = p.k,
                   .x = matrix_operand(l, l.item.inputs[0], p.batch.size()),
                   .weights = {{.n = p.n,
                                .matrices = l.symbols.one(),
                                .values = matrix_operand(l, l.item.inputs[1], p.batch.size())}}};
  simplify_batch(l.symbols, step);
  if (backend.has_few_row_kernels && has_few_rows(l.symbols, step)) {
    step.options.selection = WeightSelection::shared;
  } else if (std::optional<Value> sum = lower_with_bias(l, step, shape)) {
    return *sum;
  } else if (backend.needs_whole_vectors) {
    if (std::optional<Value> product = lower_with_padding(l, step, shape))
      return with_vector(l, *product, dtype);
  }
  const Value product = add_output(l, step, shape);
  l.draft.add_step(l.stream, std::move(step));
  return with_vector(l, product, dtype);
}

Value lower_projection(const Lowering& l) {
  const RoutineForm form = RoutineForm::of(l.node);
  const Syms shape = l.own_shape();
  size_t next = 0;
  const auto next_input = [&] {
    const Expr& load = l.values.in_memory(l.item.inputs[next], l.stream, form.layout_wanted(next));
    ++next;
    return Access{load.buffer, load.layout.offset, {}};
  };
  const auto batch_of = [](const Syms& all) {
    return Syms(all.begin(), all.end() - std::min<size_t>(all.size(), 2));
  };
  const Syms x = l.values[l.item.inputs[0]].shape;
  const Dtype dtype = l.expressions[l.values[l.item.inputs[0]].expr].dtype;
  ProductStep step{.options = options_from<ProductOptions>(form.options(l.node)),
                   .dtype = dtype,
                   .widens = dtype != l.node.dtype,
                   .batch = batch_of(shape),
                   .m = shape.size() > 1 ? shape[shape.size() - 2] : l.symbols.one(),
                   .k = x.back(),
                   .x = next_input()};
  step.x.strides = {step.k, l.symbols.one()};

  ProductStep::Weights& weights = step.weights.emplace_back();
  weights.n = shape.back();
  weights.matrices = l.symbols.product(batch_of(l.values[l.item.inputs[1]].shape));
  weights.values = next_input();
  if (step.options.format.is_dense()) {
    // A node has them as (n, k).
    Syms& strides = weights.values.strides;
    strides = l.expressions[l.values[l.item.inputs[1]].expr].layout.strides;
    std::swap(strides[strides.size() - 2], strides.back());
  } else {
    weights.scales = next_input();
    if (step.options.format.has_biases()) weights.biases = next_input();
  }
  if (step.options.selection != WeightSelection::shared)
    step.selector = ProductStep::Selector{next_input(), l.symbols.product(batch_of(x))};
  const Value product = add_output(l, step, shape);
  l.draft.add_step(l.stream, std::move(step));
  return product;
}

}  // namespace mlx_like::plan

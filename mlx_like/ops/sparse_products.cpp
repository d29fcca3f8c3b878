#include "mlx_like/ops/sparse_products.h"

#include <algorithm>

#include "mlx_like/base/integers.h"
#include "mlx_like/ops/elementwise.h"
#include "mlx_like/ops/indexing.h"
#include "mlx_like/ops/joining.h"
#include "mlx_like/ops/nodes/composition.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/nodes/projection.h"
#include "mlx_like/ops/parts/codes.h"
#include "mlx_like/ops/products.h"
#include "mlx_like/ops/views.h"

namespace mlx_like {
namespace {

using Selection = WeightSelection;

Shape batch_of(const array& a) { return {a.shape().begin(), a.shape().end() - 2}; }

Shape with_matrix(Shape batch, int64_t height, int64_t width) {
  batch.push_back(height);
  batch.push_back(width);
  return batch;
}

/// With exactly one leading axis.
array stacked(const array& a, Stream s) {
  return reshape(a, {element_count(batch_of(a)), a.shape(-2), a.shape(-1)}, s);
}

/// The indices as int64 within 0 … count − 1. One that is not spoils the result with an IndexError.
array checked_indices(std::string_view op, const array& indices, int64_t count, Stream s) {
  if (!is_integer(indices.dtype())) {
    fail(op, "Indices must be integers, but are ", indices.dtype(), ".");
  }
  return take(nodes::iota(count, int64, s), indices, 0, s);
}

/// The operands of a dense product, as matrices of one dtype.
struct Factors {
  Factors(std::string_view op, const array& left, const array& right, Stream s)
      : a(left), b(right), adds_row(left.ndim() == 1), adds_column(right.ndim() == 1) {
    if (a.ndim() == 0 || b.ndim() == 0) {
      fail(op, "Shapes ", a.shape(), " and ", b.shape(), " need at least one axis each.");
    }
    const Dtype dtype = promote_types(a.dtype(), b.dtype());
    codes::check_floating(op, "operands", dtype);
    a = astype(adds_row ? expand_dims(a, 0, s) : a, dtype, s);
    b = astype(adds_column ? expand_dims(b, 1, s) : b, dtype, s);
    if (a.shape(-1) != b.shape(-2)) {
      fail(op, "Shapes ", left.shape(), " and ", right.shape(), " do not align: ", a.shape(-1),
           " != ", b.shape(-2), ".");
    }
  }

  array without_added_axes(const array& product, Stream s) const {
    const AxisMask row = adds_row ? nodes::axis_bit(product.ndim() - 2) : 0;
    const AxisMask column = adds_column ? nodes::axis_bit(product.ndim() - 1) : 0;
    return nodes::drop_axes(product, row | column, s);
  }

  array a, b;
  bool adds_row, adds_column;
};

Projection quantized(std::string_view op, const array& x, const array& w, const array& scales,
                     const std::optional<array>& biases, bool transpose, WeightFormat format,
                     Stream s) {
  codes::check_quantized(op, w, scales, biases, format);
  const int64_t packed = scales.shape().back() * format.group_size;
  const int64_t depth = transpose ? packed : w.shape(-2);
  if (x.ndim() == 0 || x.shape().back() != depth) {
    fail(op, "An input of shape ", x.shape(), " does not align with weights that unpack to ",
         with_matrix(batch_of(w), w.shape(-2), packed),
         ": with transpose=", transpose ? "True" : "False", " its last axis must be ", depth, ".");
  }
  Dtype dtype = x.dtype();
  if (biases) dtype = promote_types(dtype, promote_types(scales.dtype(), biases->dtype()));
  codes::check_floating(op, "input", dtype);
  if (dtype == float64) {
    const array dense = codes::unpack(w, scales, biases, {}, format, dtype, s);
    return {astype(x, dtype, s), transpose ? dense : swapaxes(dense, -1, -2, s)};
  }
  return {.x = astype(x, dtype, s),
          .weights = w,
          .scales = biases ? astype(scales, dtype, s) : scales,
          .biases = biases ? std::optional(astype(*biases, dtype, s)) : std::nullopt,
          .format = format,
          .along_k = transpose};
}

/// Whether `from` becomes `to` by repeating each element in place.
bool repeats_in_place(const Shape& from, const Shape& to) {
  const auto last =
      std::find_if(std::make_reverse_iterator(from.end()), std::make_reverse_iterator(from.begin()),
                   [](int64_t extent) { return extent != 1; });
  const Shape leading(to.begin(), to.end() - (from.end() - last.base()));
  return element_count(from) == 1 || element_count(leading) == element_count(from);
}

/// Gives a projection the selector that `gather_mm` means. The matrices of x may be copied, but no
/// weights are.
Projection gathered(std::string_view op, Projection p, const std::optional<array>& lhs_indices,
                    const std::optional<array>& rhs_indices, Stream s) {
  if (lhs_indices) {
    const array all = stacked(p.x, s);
    p.x = take(all, checked_indices(op, *lhs_indices, all.shape(0), s), 0, s);
  }
  const Shape matrices = batch_of(p.weights);
  if (matrices.empty() && !rhs_indices) return p;

  const int64_t count = element_count(matrices);
  const array indices = rhs_indices ? checked_indices(op, *rhs_indices, count, s)
                                    : reshape(nodes::iota(count, int64, s), matrices, s);
  const Shape batch = broadcast_shapes(op, batch_of(p.x), indices.shape());
  if (!repeats_in_place(batch_of(p.x), batch)) {
    p.x = nodes::broadcast(op, p.x, with_matrix(batch, p.x.shape(-2), p.x.shape(-1)), s);
  }
  if (p.format.is_dense()) p.weights = stacked(p.weights, s);
  p.selector = nodes::broadcast(op, indices, batch, s);
  p.selection = Selection::gathered;
  return p;
}

array block_masked(const array& a, const std::optional<array>& mask, int64_t size,
                   const Shape& batch, Stream s) {
  if (!mask) return a;
  const int64_t height = a.shape(-2);
  const int64_t width = a.shape(-1);
  const Shape blocks = with_matrix(batch, ceil_div(height, size), ceil_div(width, size));
  nodes::check_broadcasts_to("block_masked_mm", mask->shape(), blocks);
  if (is_complex(mask->dtype())) fail("block_masked_mm", "A mask must not be complex.");

  const Shape own =
      broadcast_shapes("block_masked_mm", mask->shape(), {blocks.end() - 2, blocks.end()});
  const auto spread = [&](const array& factors, int axis, int64_t extent) {
    return nodes::slice_axis(repeat(factors, std::min(size, extent), axis, s), axis, 0, extent, s);
  };
  const auto rank = static_cast<int>(own.size());
  const array factors =
      spread(spread(broadcast_to(*mask, own, s), rank - 2, height), rank - 1, width);
  const array zero = nodes::literal(0, a.dtype());
  if (factors.dtype() == bool_) return where(factors, a, zero, s);
  // Only what is not finite is dropped, so that a factor of zero still has its gradient.
  const array kept = where(factors, a, nan_to_num(a, 0, 0, 0, s), s);
  return multiply(kept, astype(factors, a.dtype(), s), s);
}

array packed_product(const array& x, const array& w, const array& scales,
                     const std::optional<array>& biases, bool transpose, WeightFormat format,
                     Stream s) {
  constexpr std::string_view kOp = "quantized_matmul";
  Projection p = quantized(kOp, x, w, scales, biases, transpose, format, s);
  if (w.ndim() == 2) return p.apply(s);
  if (x.ndim() == 1) p.x = expand_dims(p.x, 0, s);
  const array product = gathered(kOp, p, {}, {}, s).apply(s);
  return x.ndim() == 1 ? squeeze(product, -2, s) : product;
}

array gathered_product(const array& a, const array& b, const std::optional<array>& lhs_indices,
                       const std::optional<array>& rhs_indices, Stream s) {
  const Factors factors("gather_mm", a, b, s);
  const Projection p = gathered("gather_mm", {factors.a, swapaxes(factors.b, -1, -2, s)},
                                lhs_indices, rhs_indices, s);
  return factors.without_added_axes(p.selector ? p.apply(s) : matmul(p.x, factors.b, s), s);
}

array gathered_packed_product(const array& x, const array& w, const array& scales,
                              const std::optional<array>& biases,
                              const std::optional<array>& lhs_indices,
                              const std::optional<array>& rhs_indices, bool transpose,
                              WeightFormat format, const std::optional<array>& global_scale,
                              Stream s) {
  constexpr std::string_view kOp = "gather_qmm";
  Projection p = quantized(kOp, x, w, scales, biases, transpose, format, s);
  codes::check_global_scale(kOp, global_scale, batch_of(w), format);
  if (x.ndim() < 2) fail(kOp, "An input of shape ", x.shape(), " needs two axes or more.");
  p = gathered(kOp, p, lhs_indices, rhs_indices, s);
  if (!global_scale) return p.apply(s);

  // Before this factor the sums may be too large for float16.
  p.widens = true;
  const array factors = p.selector ? expand_dims(take(*global_scale, *p.selector, s), {-2, -1}, s)
                                   : squeeze(*global_scale, s);
  const array gains = divide(factors, nodes::literal(codes::kLargestNvfp4, float32), s);
  return astype(multiply(p.apply(s), gains, s), p.x.dtype(), s);
}

}  // namespace

array quantized_matmul(const array& x, const array& w, const array& scales,
                       const std::optional<array>& biases, bool transpose,
                       std::optional<int> group_size, std::optional<int> bits,
                       std::string_view mode, StreamOrDevice s) {
  const WeightFormat format = codes::checked_format("quantized_matmul", mode, group_size, bits);
  return nodes::composed<packed_product>(to_stream(s), x, w, scales, biases, transpose, format);
}

array gather_mm(const array& a, const array& b, const std::optional<array>& lhs_indices,
                const std::optional<array>& rhs_indices, bool /*sorted_indices*/,
                StreamOrDevice s) {
  if (!lhs_indices && !rhs_indices) return matmul(a, b, s);
  return nodes::composed<gathered_product>(to_stream(s), a, b, lhs_indices, rhs_indices);
}

array gather_qmm(const array& x, const array& w, const array& scales,
                 const std::optional<array>& biases, const std::optional<array>& lhs_indices,
                 const std::optional<array>& rhs_indices, bool transpose,
                 std::optional<int> group_size, std::optional<int> bits, std::string_view mode,
                 const std::optional<array>& global_scale, bool /*sorted_indices*/,
                 StreamOrDevice s) {
  const WeightFormat format = codes::checked_format("gather_qmm", mode, group_size, bits);
  return nodes::composed<gathered_packed_product>(to_stream(s), x, w, scales, biases, lhs_indices,
                                                  rhs_indices, transpose, format, global_scale);
}

array block_masked_mm(const array& a, const array& b, int block_size,
                      const std::optional<array>& mask_out, const std::optional<array>& mask_lhs,
                      const std::optional<array>& mask_rhs, StreamOrDevice s) {
  constexpr std::string_view kOp = "block_masked_mm";
  const Stream stream = to_stream(s);
  if (!mask_out && !mask_lhs && !mask_rhs) return matmul(a, b, stream);
  if (block_size != 32 && block_size != 64) {
    fail(kOp, "The block size is ", block_size, ", but must be 32 or 64.");
  }
  const Factors factors(kOp, a, b, stream);
  const Shape batch = broadcast_shapes(kOp, batch_of(factors.a), batch_of(factors.b));
  const array product =
      matmul(block_masked(factors.a, mask_lhs, block_size, batch, stream),
             block_masked(factors.b, mask_rhs, block_size, batch, stream), stream);
  return factors.without_added_axes(block_masked(product, mask_out, block_size, batch, stream),
                                    stream);
}

array segmented_mm(const array& a, const array& b, const array& segments, StreamOrDevice s) {
  constexpr std::string_view kOp = "segmented_mm";
  const Stream stream = to_stream(s);
  if (a.ndim() != 2 || b.ndim() != 2) {
    fail(kOp, "Shapes ", a.shape(), " and ", b.shape(), " need exactly two axes each.");
  }
  if (segments.ndim() == 0 || segments.shape().back() != 2) {
    fail(kOp, "Segments of shape ", segments.shape(), " need a last axis of 2: first and last.");
  }
  const Factors factors(kOp, a, b, stream);
  return Projection{.x = factors.a,
                    .weights = transpose(factors.b, stream),
                    .selector = checked_indices(kOp, segments, a.shape(1) + 1, stream),
                    .selection = Selection::segments}
      .apply(stream);
}

}  // namespace mlx_like

// Quantization, and the products whose weights are quantized, gathered, masked or segmented.
#include "mlx_like/ops/quantization.h"
#include "mlx_like/ops/quantized_operands.h"
#include "mlx_like/ops/sparse_products.h"
#include "python/src/binding/function.h"

namespace mlx_like::python {
namespace {

using MaybeArray = const std::optional<array>&;
using MaybeInt = std::optional<int>;

void bind_formats(nb::module_& m) {
  def(m,
      "quantize(w, /, group_size=None, bits=None, mode='affine', *, global_scale=None, "
      "stream=None)",
      "Packs groups of the last axis into uint32. Gives the words, the scales, and in the affine\n"
      "mode the biases.\n\n"
      "'affine' has groups of 32, 64 (the default) or 128, and 1 to 6 or 8 bits (by default 4).\n"
      "'mxfp4' and 'mxfp8' have groups of 32 small floats, and 'nvfp4' of 16. The last may take a\n"
      "float32 `global_scale`, usually the largest magnitude in `w`.",
      [](const array& w, MaybeInt group_size, MaybeInt bits, const std::string& mode,
         MaybeArray global_scale,
         StreamOrDevice s) { return quantize(w, group_size, bits, mode, global_scale, s); });
  def(m,
      "dequantize(w, /, scales, biases=None, group_size=None, bits=None, mode='affine', "
      "global_scale=None, dtype=None, *, stream=None)",
      "The values that the results of `quantize` stand for.\n\n"
      "The dtype is by default that of affine scales, and else bfloat16.",
      [](const array& w, const array& scales, MaybeArray biases, MaybeInt group_size, MaybeInt bits,
         const std::string& mode, MaybeArray global_scale, std::optional<Dtype> dtype,
         StreamOrDevice s) {
        return dequantize(w, scales, biases, group_size, bits, mode, global_scale, dtype, s);
      });
  def(m, "to_fp8(x, *, stream=None)",
      "The uint8 codes of the nearest e4m3 numbers. Magnitudes above 448 become 448.", to_fp8);
  def(m, "from_fp8(x, dtype=bfloat16, *, stream=None)", "The values of uint8 e4m3 codes.",
      from_fp8);
}

void bind_quantized_products(nb::module_& m) {
  def(m,
      "quantized_matmul(x, w, /, scales, biases=None, transpose=True, group_size=None, bits=None, "
      "mode='affine', *, stream=None)",
      "x times the transpose of what `dequantize` would give, or with transpose=False times that\n"
      "itself. Leading axes broadcast.",
      [](const array& x, const array& w, const array& scales, MaybeArray biases, bool transpose,
         MaybeInt group_size, MaybeInt bits, const std::string& mode, StreamOrDevice s) {
        return quantized_matmul(x, w, scales, biases, transpose, group_size, bits, mode, s);
      });
  def(m,
      "gather_qmm(x, w, /, scales, biases=None, lhs_indices=None, rhs_indices=None, "
      "transpose=True, group_size=None, bits=None, mode='affine', global_scale=None, *, "
      "sorted_indices=False, stream=None)",
      "`gather_mm` for quantized weights. A global scale has one element for each matrix.",
      [](const array& x, const array& w, const array& scales, MaybeArray biases, MaybeArray lhs,
         MaybeArray rhs, bool transpose, MaybeInt group_size, MaybeInt bits,
         const std::string& mode, MaybeArray global_scale, bool sorted, StreamOrDevice s) {
        return gather_qmm(x, w, scales, biases, lhs, rhs, transpose, group_size, bits, mode,
                          global_scale, sorted, s);
      });
  def(m,
      "qqmm(x, w, scales=None, group_size=None, bits=None, mode='nvfp4', global_scale_x=None, "
      "global_scale_w=None, *, stream=None)",
      "x @ w.T, in the dtype of x, after both have been rounded as `quantize` rounds them.\n\n"
      "`w` is a floating matrix, or a packed one with its `scales`. The mode is 'nvfp4', 'mxfp4'\n"
      "or 'mxfp8'. Derivatives pass straight through the rounding. 'nvfp4' takes a global scale\n"
      "for both operands or for neither.",
      [](const array& x, const array& w, MaybeArray scales, MaybeInt group_size, MaybeInt bits,
         const std::string& mode, MaybeArray global_x, MaybeArray global_w, StreamOrDevice s) {
        return qqmm(x, w, scales, group_size, bits, mode, global_x, global_w, s);
      });
  def(m,
      "gather_qqmm(x, w, /, scales=None, lhs_indices=None, rhs_indices=None, group_size=None, "
      "bits=None, mode='nvfp4', global_scale_x=None, global_scale_w=None, *, "
      "sorted_indices=False, stream=None)",
      "`qqmm` of the matrices that the indices pick, as in `gather_mm`.\n\n"
      "The global scale of `w` has one element, or one for each matrix.",
      [](const array& x, const array& w, MaybeArray scales, MaybeArray lhs, MaybeArray rhs,
         MaybeInt group_size, MaybeInt bits, const std::string& mode, MaybeArray global_x,
         MaybeArray global_w, bool sorted, StreamOrDevice s) {
        return gather_qqmm(x, w, scales, lhs, rhs, group_size, bits, mode, global_x, global_w,
                           sorted, s);
      });
}

}  // namespace

void bind_quantization(nb::module_& m) {
  bind_formats(m);
  bind_quantized_products(m);
  def(m,
      "gather_mm(a, b, /, lhs_indices=None, rhs_indices=None, *, sorted_indices=False, "
      "stream=None)",
      "The products of the matrices that the indices pick, with no copy of those of `b`.\n\n"
      "Indices count through all leading axes in row-major order. Absent ones keep their\n"
      "operand's leading axes, and the two sides broadcast. Equal indices share their work in any\n"
      "order, so `sorted_indices` changes nothing.",
      gather_mm);
  def(m,
      "block_masked_mm(a, b, /, block_size=64, mask_out=None, mask_lhs=None, mask_rhs=None, *, "
      "stream=None)",
      "a @ b, where each square block of the result, of `a` and of `b` is multiplied by one\n"
      "element of that mask. Blocks have a side of 32 or 64.",
      block_masked_mm);
  def(m, "segmented_mm(a, b, /, segments, *, stream=None)",
      "a[:, first:last] @ b[first:last] for each (first, last) in the last axis of `segments`.",
      segmented_mm);
}

}  // namespace mlx_like::python

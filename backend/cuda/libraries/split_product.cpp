#include "backend/cuda/libraries/split_product.h"

#include <algorithm>

#include "backend/cuda/libraries/split_kernels.h"
#include "mlx_like/base/integers.h"

namespace mlx_like::cuda {
namespace {

using split::kLines;
using split::kPanelBytes;
using split::kStepDepth;

/// The extents of a product, or of the piece of one whose panels are in the workspace together.
struct Extents {
  int64_t batch, m, n, k;

  int64_t steps() const { return ceil_div(k, kStepDepth); }
  int64_t tiles() const { return batch * ceil_div(m, kLines) * ceil_div(n, kLines); }
};

/// How a shape is cut into pieces.
class Division {
 public:
  explicit Division(const ProductShape& shape)
      : shares_a_(shape.a.batch_stride == 0),
        shares_b_(shape.b.batch_stride == 0),
        whole_{shape.batch, shape.m, shape.n, shape.k},
        piece_(whole_) {
    while (panels(piece_) * kPanelBytes > split::kMaxWorkspaceBytes) {
      if (piece_.batch > 1) {
        piece_.batch = ceil_div(piece_.batch, 2);
        continue;
      }
      int64_t& side = piece_.m >= piece_.n ? piece_.m : piece_.n;
      int64_t& longest = side >= piece_.k ? side : piece_.k;
      longest = ceil_div(longest, int64_t{2} * kLines) * kLines;
    }
  }

  const Extents& piece() const { return piece_; }

  int64_t panels_of_a(const Extents& e) const {
    return (shares_a_ ? 1 : e.batch) * ceil_div(e.m, kLines) * e.steps();
  }
  int64_t panels(const Extents& e) const {
    return panels_of_a(e) + (shares_b_ ? 1 : e.batch) * ceil_div(e.n, kLines) * e.steps();
  }

  split::Work work(const Extents& e) const { return {panels(e), e.tiles(), e.steps()}; }

  /// Calls `visit` with where each piece starts, and its extents.
  template <class Visit>
  void for_each_piece(const Visit& visit) const {
    for (int64_t i = 0; i < whole_.batch; i += piece_.batch) {
      for (int64_t m = 0; m < whole_.m; m += piece_.m) {
        for (int64_t n = 0; n < whole_.n; n += piece_.n) {
          for (int64_t k = 0; k < whole_.k; k += piece_.k) {
            visit(Extents{i, m, n, k}, piece_at({i, m, n, k}));
          }
        }
      }
    }
  }

 private:
  Extents piece_at(const Extents& start) const {
    return {std::min(piece_.batch, whole_.batch - start.batch),
            std::min(piece_.m, whole_.m - start.m), std::min(piece_.n, whole_.n - start.n),
            std::min(piece_.k, whole_.k - start.k)};
  }

  bool shares_a_, shares_b_;
  Extents whole_, piece_;
};

/// A piece of a factor, with no panels yet. `line` is the one of its extents that counts lines.
split::Factor factor_of(const void* origin, const MatrixLayout& layout, bool lies_along_k,
                        const Extents& start, const Extents& piece, int64_t Extents::*line) {
  const int64_t line_stride = lies_along_k ? layout.leading : 1;
  const int64_t k_stride = lies_along_k ? 1 : layout.leading;
  const float* const first = static_cast<const float*>(origin) + start.batch * layout.batch_stride +
                             start.*line * line_stride + start.k * k_stride;
  const bool has_vectors =
      lies_along_k && split::starts_on_vectors(first, layout.leading | layout.batch_stride);
  return {.elements = first,
          .matrix_stride = layout.batch_stride,
          .line_stride = line_stride,
          .k_stride = k_stride,
          .panels = nullptr,
          .matrices = static_cast<uint32_t>(layout.batch_stride == 0 ? 1 : piece.batch),
          .lines = static_cast<uint32_t>(piece.*line),
          .panel_count = static_cast<uint32_t>(ceil_div(piece.*line, kLines)),
          .depth = static_cast<uint32_t>(piece.k),
          .steps = static_cast<uint32_t>(piece.steps()),
          .has_vectors = has_vectors ? 1U : 0U};
}

class SplitProduct final : public Product {
 public:
  SplitProduct(const ProductShape& shape, const Division& division, split::Kernels kernels)
      : Product(shape), division_(division), kernels_(std::move(kernels)) {}

  size_t workspace_bytes() const override {
    return division_.panels(division_.piece()) * kPanelBytes;
  }

 private:
  void run(CUstream stream, const Operands& operands) const override {
    const Arguments none;
    const Launch launch{stream, none};
    division_.for_each_piece([&](const Extents& start, const Extents& piece) {
      kernels_.launch(launch, division_.work(piece), parameters_of(operands, start, piece));
    });
  }

  split::MatrixParameters parameters_of(const Operands& operands, const Extents& start,
                                        const Extents& piece) const {
    const ProductShape& s = shape();
    split::MatrixParameters p{};
    p.a = factor_of(operands.a, s.a, !s.a.column_major, start, piece, &Extents::m);
    p.b = factor_of(operands.b, s.b, s.b.column_major, start, piece, &Extents::n);
    p.a.panels = static_cast<char*>(operands.workspace);
    p.b.panels = p.a.panels + division_.panels_of_a(piece) * kPanelBytes;
    p.out = static_cast<float*>(operands.out) + start.batch * s.out.batch_stride +
            start.m * s.out.leading + start.n;
    p.out_matrix_stride = s.out.batch_stride;
    p.out_row_stride = s.out.leading;
    if (start.k > 0) {
      p.addend = p.out;
      p.addend_matrix_stride = p.out_matrix_stride;
      p.addend_row_stride = p.out_row_stride;
    } else if (s.adds_bias) {
      p.addend = static_cast<const float*>(operands.bias) + start.n;
    }
    p.tiling = {static_cast<uint32_t>(piece.batch), p.a.panel_count, p.b.panel_count, p.b.steps};
    return p;
  }

  const Division division_;
  const split::Kernels kernels_;
};

}  // namespace

std::shared_ptr<const Product> make_split_product(Gpu& gpu, const ProductShape& shape) {
  if (shape.dtype != float32 || !split::is_suitable(gpu, shape.k)) return nullptr;
  const int multiprocessors =
      shape.multiprocessors > 0 ? shape.multiprocessors : gpu.multiprocessor_count();
  const Division division(shape);
  const Extents& piece = division.piece();
  const auto multiplications = static_cast<double>(piece.batch * piece.m * piece.n * piece.k);
  if (!division.work(piece).beats(multiplications, multiprocessors)) return nullptr;
  return std::make_shared<SplitProduct>(
      shape, division, split::Kernels(gpu, multiprocessors, split::Form::matrices));
}

}  // namespace mlx_like::cuda

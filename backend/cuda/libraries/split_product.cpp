#include "backend/cuda/libraries/split_product.h"

#include <algorithm>

#include "backend/cuda/jit/kernel.h"
#include "backend/cuda/jit/kernel_text.h"
#include "backend/cuda/kernels/split/parameters.h"
#include "mlx_like/base/error.h"
#include "mlx_like/base/integers.h"

namespace mlx_like::cuda {
namespace {

using split::kLines;
using split::kPanelBytes;
using split::kStepDepth;

constexpr int64_t kMaxWorkspaceBytes = int64_t{512} << 20;
/// In a shorter sum, plain float32 rounds too seldom to be the less accurate.
constexpr int64_t kMinDepth = 128;

// Costs, in the time that one multiprocessor takes for a step of a tile in plain float32.
constexpr double kStepCost = 0.42;
constexpr double kTileCost = 0.6;
constexpr double kPanelCost = 0.8;
constexpr double kLaunchCost = 2;

/// The extents of a product, or of the piece of one whose panels are in the workspace together.
struct Extents {
  int64_t batch, m, n, k;

  int64_t steps() const { return ceil_div(k, kStepDepth); }
  int64_t tiles() const { return batch * ceil_div(m, kLines) * ceil_div(n, kLines); }
};

/// How a shape is cut into pieces, and what that costs.
class Division {
 public:
  Division(const ProductShape& shape, int multiprocessors)
      : shares_a_(shape.a.batch_stride == 0),
        shares_b_(shape.b.batch_stride == 0),
        multiprocessors_(multiprocessors),
        whole_{shape.batch, shape.m, shape.n, shape.k},
        piece_(whole_) {
    while (panels(piece_) * kPanelBytes > kMaxWorkspaceBytes) {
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

  int64_t blocks(const Extents& e) const { return std::min(e.tiles(), multiprocessors_); }

  bool pays() const {
    const auto real = [](int64_t count) { return static_cast<double>(count); };
    const double plain = real(piece_.batch * piece_.m * piece_.n) * real(piece_.k) /
                         real(multiprocessors_ * kLines * kLines * kStepDepth);
    const double tile = real(piece_.steps()) * kStepCost + kTileCost;
    return real(ceil_div(piece_.tiles(), multiprocessors_)) * tile + kLaunchCost +
               real(panels(piece_)) * kPanelCost / real(multiprocessors_) <
           plain;
  }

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
  int64_t multiprocessors_;
  Extents whole_, piece_;
};

bool has_aligned_lines(const void* first, const MatrixLayout& layout, int64_t bytes) {
  const int64_t strides = (layout.leading | layout.batch_stride) * int64_t{sizeof(float)};
  return (reinterpret_cast<int64_t>(first) | strides) % bytes == 0;
}

/// A piece of a factor, with no panels yet. `line` is the one of its extents that counts lines.
split::Factor factor_of(const void* origin, const MatrixLayout& layout, bool lies_along_k,
                        const Extents& start, const Extents& piece, int64_t Extents::*line) {
  const int64_t line_stride = lies_along_k ? layout.leading : 1;
  const int64_t k_stride = lies_along_k ? 1 : layout.leading;
  const float* const first = static_cast<const float*>(origin) + start.batch * layout.batch_stride +
                             start.*line * line_stride + start.k * k_stride;
  const bool has_vectors = lies_along_k && has_aligned_lines(first, layout, split::kVectorBytes);
  return {.elements = first,
          .matrix_stride = layout.batch_stride,
          .line_stride = line_stride,
          .k_stride = k_stride,
          .panels = nullptr,
          .matrices = static_cast<uint32_t>(layout.batch_stride == 0 ? 1 : piece.batch),
          .lines = static_cast<uint32_t>(piece.*line),
          .panel_count = static_cast<uint32_t>(ceil_div(piece.*line, kLines)),
          .has_vectors = has_vectors ? 1U : 0U};
}

class SplitProduct final : public Product {
 public:
  SplitProduct(Gpu& gpu, const ProductShape& shape, const Division& division)
      : Product(shape),
        division_(division),
        shared_bytes_(split::stages_for(gpu.compute_capability()) * 2 * kPanelBytes),
        splitting_(Kernel::find(gpu, splitting_source())),
        multiplying_(Kernel::find(gpu, split_product_source(gpu.compute_capability()))) {}

  size_t workspace_bytes() const override {
    return division_.panels(division_.piece()) * kPanelBytes;
  }

 private:
  void run(CUstream stream, const Operands& operands) const override {
    const Arguments none;
    const Launch launch{stream, none};
    division_.for_each_piece([&](const Extents& start, const Extents& piece) {
      const split::Parameters parameters = parameters_of(operands, start, piece);
      splitting_->launch_with(launch,
                              {.blocks_x = checked_blocks(division_.panels(piece)),
                               .threads_x = split::kSplittingThreads},
                              parameters);
      multiplying_->launch_with(launch,
                                {.blocks_x = checked_blocks(division_.blocks(piece)),
                                 .threads_x = split::kProductThreads,
                                 .shared_bytes = shared_bytes_},
                                parameters);
    });
  }

  split::Parameters parameters_of(const Operands& operands, const Extents& start,
                                  const Extents& piece) const {
    const ProductShape& s = shape();
    split::Parameters p{};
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
    p.batch = static_cast<uint32_t>(piece.batch);
    p.depth = static_cast<uint32_t>(piece.k);
    p.steps = static_cast<uint32_t>(piece.steps());
    p.has_pairs = has_aligned_lines(p.out, s.out, 2 * sizeof(float)) ? 1 : 0;
    return p;
  }

  const Division division_;
  const uint32_t shared_bytes_;
  const std::shared_ptr<Kernel> splitting_, multiplying_;
};

/// On other cards, six products of bfloat16 take as long as one of float32, or longer.
bool has_fast_tensor_cores(const Gpu& gpu) {
  return gpu.compute_capability() == 80 || gpu.compute_capability() == 90;
}

}  // namespace

std::shared_ptr<const Product> make_split_product(Gpu& gpu, const ProductShape& shape) {
  if (getenv("T_PLAIN")) return nullptr;  // TUNE
  if (shape.dtype != float32 || shape.k < kMinDepth || !has_fast_tensor_cores(gpu)) return nullptr;
  const Division division(
      shape, shape.multiprocessors > 0 ? shape.multiprocessors : gpu.multiprocessor_count());
  if (getenv("T_SPLIT")) return std::make_shared<SplitProduct>(gpu, shape, division);  // TUNE
  return division.pays() ? std::make_shared<SplitProduct>(gpu, shape, division) : nullptr;
}

std::string splitting_source() {
  return KernelText{.header = "split/splitting.cuh",
                    .bounds = "split::kSplittingThreads",
                    .parameters = "split::Parameters",
                    .body = "  split::make_panels(p);\n"}
      .source();
}

std::string split_product_source(int compute_capability) {
  const bool is_hopper = compute_capability == 90 && !getenv("T_WARP");  // TUNE
  return KernelText{.header = is_hopper ? "hopper/split_pipeline.cuh" : "split/product.cuh",
                    .bounds = "split::kProductThreads, 1",
                    .parameters = "split::Parameters",
                    .body = concat("  split::multiply_panels<split::", is_hopper ? "Group" : "Warp",
                                   "Pipeline<", split::stages_for(compute_capability),
                                   is_hopper && getenv("T_FREE") ? ", false" : "",  // TUNE
                                   ">>(p);\n")}
      .source();
}

}  // namespace mlx_like::cuda

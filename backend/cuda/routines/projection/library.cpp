#include "backend/cuda/routines/projection/library.h"

#include <algorithm>

#include "backend/cuda/jit/kernel.h"
#include "backend/cuda/libraries/product.h"
#include "backend/cuda/routines/projection/source.h"
#include "mlx_like/base/integers.h"

namespace mlx_like::cuda::projection {
namespace {

constexpr uint32_t kVectorBytes = 16;

/// cuBLASLt's product of all the rows by `width` columns of dense weights.
std::shared_ptr<const Product> library_product(Gpu& gpu, int multiprocessors, const Problem& p,
                                               int64_t width, const MatrixLayout& weights) {
  const bool is_partition = multiprocessors < gpu.multiprocessor_count();
  return Product::of(gpu, {.dtype = p.dtype,
                           .out_dtype = p.out_dtype,
                           .m = p.m,
                           .n = width,
                           .k = p.k,
                           .a = {.leading = p.k, .alignment = kVectorBytes},
                           .b = weights,
                           .out = {.leading = p.n, .alignment = kBufferAlignment},
                           .multiprocessors = is_partition ? multiprocessors : 0,
                           .adds_bias = p.options.format.is_dense()});
}

/// Shared dense weights with biases, which cuBLASLt adds before it stores.
class BiasedLauncher final : public Launcher {
 public:
  BiasedLauncher(const Target& target, const RoutineStep& step)
      : gpu_(target.gpu), multiprocessors_(target.multiprocessors), step_(step) {}

  size_t scratch_bytes(const Arguments& arguments) override {
    return product_of(Problem(RoutineRun(step_, arguments)))->workspace_bytes();
  }

  bool launch(const Launch& launch) override {
    const Problem p(RoutineRun(step_, launch.arguments));
    product_of(p)->launch(launch.stream, p.x, p.weights, p.out, launch.arguments.scratch, p.biases);
    return false;
  }

 private:
  std::shared_ptr<const Product> product_of(const Problem& p) const {
    return library_product(gpu_, multiprocessors_, p, p.n,
                           {.column_major = p.k_stride == 1,
                            .leading = std::max(p.n_stride, p.k_stride),
                            .alignment = kVectorBytes});
  }

  Gpu& gpu_;
  const int multiprocessors_;
  const RoutineStep& step_;
};

/// Unpacks one shared matrix into the scratch, some columns at a time, for cuBLASLt.
class UnpackingLauncher final : public Launcher {
 public:
  UnpackingLauncher(const Target& target, const RoutineStep& step)
      : gpu_(target.gpu), multiprocessors_(target.multiprocessors), step_(step) {}

  size_t scratch_bytes(const Arguments& arguments) override {
    const Problem p(RoutineRun(step_, arguments));
    const int64_t width = piece_width(p);
    const int64_t rest = (p.n - 1) % width + 1;
    return piece_bytes(p) + std::max(product_of(p, width)->workspace_bytes(),
                                     product_of(p, rest)->workspace_bytes());
  }

  void warm(const Arguments& /*arguments*/) override {
    if (unpacking_) return;
    const WeightFormat format = options_from<mlx_like::projection::Options>(step_.options).format;
    unpacking_ = Kernel::find(gpu_, unpacking_source(format, step_.inputs[0].dtype));
  }

  bool launch(const Launch& launch) override {
    warm(launch.arguments);
    const Problem p(RoutineRun(step_, launch.arguments));
    std::byte* const piece = launch.arguments.scratch;
    const bool along_k = p.options.along_k;
    for (int64_t column = 0; column < p.n; column += piece_width(p)) {
      const int64_t width = std::min(piece_width(p), p.n - column);
      const int64_t chunks = width * p.k / least_chunk(p.options.format.bits);
      unpacking_->launch_with(launch,
                              {.blocks_x = checked_blocks(ceil_div(chunks, kUnpackingThreads)),
                               .threads_x = kUnpackingThreads},
                              UnpackingParameters{.from = matrix_of(p),
                                                  .to = piece,
                                                  .first = column * p.n_stride,
                                                  .lines = along_k ? width : p.k,
                                                  .length = along_k ? p.k : width,
                                                  .stride = along_k ? p.k : p.n});
      product_of(p, width)->launch(launch.stream, p.x, piece, p.out + column * size_of(p.out_dtype),
                                   piece + piece_bytes(p));
    }
    return false;
  }

 private:
  static constexpr int64_t kMaxPieceBytes = 256 << 20;
  /// A multiple of every group size, which also keeps the pieces of the output aligned.
  static constexpr int64_t kColumnMultiple = 128;

  static int64_t piece_width(const Problem& p) {
    const int64_t pieces =
        ceil_div(p.n * p.k * static_cast<int64_t>(size_of(p.dtype)), kMaxPieceBytes);
    return std::min(p.n, ceil_div(p.n, pieces * kColumnMultiple) * kColumnMultiple);
  }

  static size_t piece_bytes(const Problem& p) {
    return round_up(piece_width(p) * p.k * size_of(p.dtype), kBufferAlignment);
  }

  std::shared_ptr<const Product> product_of(const Problem& p, int64_t width) const {
    const bool along_k = p.options.along_k;
    return library_product(
        gpu_, multiprocessors_, p, width,
        {.column_major = along_k, .leading = along_k ? p.k : width, .alignment = kBufferAlignment});
  }

  Gpu& gpu_;
  const int multiprocessors_;
  const RoutineStep& step_;
  std::shared_ptr<Kernel> unpacking_;
};

}  // namespace

std::unique_ptr<Launcher> make_library_launcher(const Target& target, const RoutineStep& step) {
  if (options_from<Options>(step.options).format.is_dense())
    return std::make_unique<BiasedLauncher>(target, step);
  return std::make_unique<UnpackingLauncher>(target, step);
}

}  // namespace mlx_like::cuda::projection

#include "backend/cuda/routines/projection/unpacking.h"

#include <algorithm>

#include "backend/cuda/jit/kernel.h"
#include "backend/cuda/libraries/product.h"
#include "backend/cuda/routines/projection/source.h"
#include "mlx_like/base/integers.h"

namespace mlx_like::cuda::projection {
namespace {

constexpr uint32_t kVectorBytes = 16;

/// Unpacks one shared matrix into the scratch, some columns at a time, for cuBLASLt.
class UnpackingLauncher final : public Launcher {
 public:
  UnpackingLauncher(const Target& target, const ProductStep& step, size_t index)
      : gpu_(target.gpu), multiprocessors_(target.multiprocessors), step_(step), index_(index) {}

  size_t scratch_bytes(const Arguments& arguments) override {
    const Problem p(step_, index_, arguments);
    const int64_t width = piece_width(p);
    const int64_t rest = (p.n - 1) % width + 1;
    return piece_bytes(p) + std::max(product_of(p, width)->workspace_bytes(),
                                     product_of(p, rest)->workspace_bytes());
  }

  void warm(const Arguments& /*arguments*/) override {
    if (unpacking_) return;
    unpacking_ = Kernel::find(gpu_, unpacking_source(step_.options.format, step_.dtype));
  }

  bool launch(const Launch& launch) override {
    warm(launch.arguments);
    const Problem p(step_, index_, launch.arguments);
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

  /// Of all the rows by `width` unpacked columns.
  std::shared_ptr<const Product> product_of(const Problem& p, int64_t width) const {
    const bool along_k = p.options.along_k;
    const bool is_partition = multiprocessors_ < gpu_.multiprocessor_count();
    return Product::of(gpu_, {.dtype = p.dtype,
                              .out_dtype = p.out_dtype,
                              .m = p.m,
                              .n = width,
                              .k = p.k,
                              .a = {.leading = p.k, .alignment = kVectorBytes},
                              .b = {.column_major = along_k,
                                    .leading = along_k ? p.k : width,
                                    .alignment = kBufferAlignment},
                              .out = {.leading = p.n, .alignment = kBufferAlignment},
                              .multiprocessors = is_partition ? multiprocessors_ : 0});
  }

  Gpu& gpu_;
  const int multiprocessors_;
  const ProductStep& step_;
  const size_t index_;
  std::shared_ptr<Kernel> unpacking_;
};

}  // namespace

std::unique_ptr<Launcher> make_unpacking_launcher(const Target& target, const ProductStep& step,
                                                  size_t index) {
  return std::make_unique<UnpackingLauncher>(target, step, index);
}

}  // namespace mlx_like::cuda::projection

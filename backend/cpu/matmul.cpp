#include "backend/cpu/matmul.h"

#include <algorithm>

#include "backend/cpu/libraries/blas.h"
#include "backend/cpu/loops/loops.h"
#include "backend/cpu/threads/thread_pool.h"
#include "backend/cpu/threads/workspace.h"
#include "mlx_like/base/integers.h"
#include "mlx_like/runtime/host/interrupts.h"

namespace mlx_like::cpu {
namespace {

/// The least work, in cycles, that repays handing it to another thread.
constexpr double kTaskCycles = 1 << 17;
/// Smaller blocks spend more of their time packing, so a product is cut no finer than this needs.
constexpr int64_t kWantedBlocks = 16;
/// A long, narrow block loses little by more cuts, and with several blocks to a thread, one that is
/// held up by another stream's thread does not hold up the product.
constexpr int64_t kWantedNarrowBlocks = 128;
constexpr int64_t kShortestLongSide = 512;
constexpr int64_t kSideMultiple = 32;

struct Limits {
  int64_t side;
  int64_t depth;
};
/// These keep BLAS's extents within an int, its running sums short, and `fork` and `exit` prompt.
constexpr Limits kLimits{2048, 16384};
/// These keep the float32 copies of half operands in the cache.
constexpr Limits kHalfLimits{512, 256};

Matrix block_of(const Matrix& matrix, Dtype dtype, int64_t row, int64_t column, int64_t height,
                int64_t width) {
  const int64_t offset = row * matrix.row_stride() + column * matrix.column_stride();
  return {matrix.data + offset * static_cast<int64_t>(size_of(dtype)),
          std::min(height, matrix.height - row), std::min(width, matrix.width - column),
          matrix.pitch, matrix.is_transposed};
}

Matrix matrix_of(const Access& access, int64_t height, int64_t width, Dtype dtype,
                 const Arguments& arguments) {
  const int64_t row_stride = arguments[access.strides[access.strides.size() - 2]];
  const int64_t column_stride = arguments[access.strides.back()];
  const bool has_rows = (column_stride == 1 || width == 1) && (row_stride >= width || height == 1);
  return {arguments.origin(access, dtype), height, width, has_rows ? row_stride : column_stride,
          !has_rows};
}

/// A gapless matrix of the same shape and orientation.
Matrix packed_like(const Matrix& matrix, std::byte* data) {
  return {data, matrix.height, matrix.width, matrix.is_transposed ? matrix.height : matrix.width,
          matrix.is_transposed};
}

void cast_matrix(const Matrix& from, Dtype from_dtype, const Matrix& to, Dtype to_dtype) {
  const Loop loop = best_loops().cast(from_dtype, to_dtype);
  const int64_t lines = from.is_transposed ? from.width : from.height;
  const int64_t length = from.is_transposed ? from.height : from.width;
  for (int64_t line = 0; line < lines; ++line) {
    loop(to.data + line * to.pitch * size_of(to_dtype),
         from.data + line * from.pitch * size_of(from_dtype), nullptr, nullptr, length);
  }
}

void multiply_directly(Dtype dtype, const Matrix& a, const Matrix& b, const Matrix& out) {
  for (int64_t k = 0; k < a.width; k += kLimits.depth) {
    blas_multiply(dtype, block_of(a, dtype, 0, k, a.height, kLimits.depth),
                  block_of(b, dtype, k, 0, kLimits.depth, b.width), out, /*accumulate=*/k > 0);
  }
}

void multiply_halves(Dtype dtype, const Matrix& a, const Matrix& b, const Matrix& out,
                     Dtype out_dtype, std::byte* bias) {
  constexpr int64_t kDepth = kHalfLimits.depth;
  const size_t a_bytes = a.height * kDepth * sizeof(float);
  const size_t b_bytes = b.width * kDepth * sizeof(float);
  std::byte* const memory = workspace(a_bytes + b_bytes + out.height * out.width * sizeof(float));
  const bool rounds = out_dtype != float32;
  const Matrix wide_out = rounds ? packed_like(out, memory + a_bytes + b_bytes) : out;
  const auto widened = [dtype](const Matrix& block, std::byte* data) {
    const Matrix wide = packed_like(block, data);
    cast_matrix(block, dtype, wide, float32);
    return wide;
  };
  if (bias != nullptr)
    cast_matrix({bias, out.height, out.width, 0, false}, dtype, wide_out, float32);
  for (int64_t k = 0; k < a.width; k += kDepth) {
    blas_multiply(float32, widened(block_of(a, dtype, 0, k, a.height, kDepth), memory),
                  widened(block_of(b, dtype, k, 0, kDepth, b.width), memory + a_bytes), wide_out,
                  /*accumulate=*/k > 0 || bias != nullptr);
  }
  if (rounds) cast_matrix(wide_out, float32, out, out_dtype);
}

/// A batch of products, cut into blocks of the output. The cuts depend on the shapes alone, so the
/// result does not change with the number of threads.
class Product {
 public:
  Product(const ProductStep& step, const Access* bias, const Arguments& arguments)
      : step_(step),
        weights_(step.weights[0]),
        bias_(bias != nullptr ? arguments.origin(*bias, step.dtype) : nullptr),
        arguments_(arguments),
        batch_rank_(step.batch.size()),
        a_(matrix_of(step.x, arguments[step.m], arguments[step.k], step.dtype, arguments)),
        b_(matrix_of(weights_.values, arguments[step.k], arguments[weights_.n], step.dtype,
                     arguments)),
        out_pitch_(arguments[weights_.out.strides[batch_rank_]]) {
    stack_batches_that_share_b();
    for (size_t axis = 0; axis < batch_rank_; ++axis) batch_count_ *= arguments[step.batch[axis]];
    choose_blocks();
  }

  int64_t block_count() const { return batch_count_ * blocks_down() * blocks_across(); }

  /// Rough: 16 multiply-adds, or 4 elements read, in each cycle, and the cost of a call.
  double block_cycles() const {
    const int64_t per_depth = height_ * width_ + 4 * (height_ + width_);
    return static_cast<double>(per_depth) * static_cast<double>(a_.width) / 16 + 300;
  }

  void run_block(int64_t number) const {
    const Dtype dtype = step_.dtype;
    const Dtype out_dtype = step_.out_dtype();
    const auto size = static_cast<int64_t>(size_of(dtype));
    const int64_t column = number % blocks_across() * width_;
    const int64_t row = number / blocks_across() % blocks_down() * height_;
    int64_t batch = number / blocks_across() / blocks_down();

    Matrix a = block_of(a_, dtype, row, 0, height_, a_.width);
    Matrix b = block_of(b_, dtype, 0, column, b_.height, width_);
    const auto out_size = static_cast<int64_t>(size_of(out_dtype));
    Matrix out{arguments_.origin(weights_.out, out_dtype) + (row * out_pitch_ + column) * out_size,
               a.height, b.width, out_pitch_, /*is_transposed=*/false};
    for (size_t axis = batch_rank_; axis-- > 0;) {
      const int64_t extent = arguments_[step_.batch[axis]];
      a.data += batch % extent * arguments_[step_.x.strides[axis]] * size;
      b.data += batch % extent * arguments_[weights_.values.strides[axis]] * size;
      out.data += batch % extent * arguments_[weights_.out.strides[axis]] * out_size;
      batch /= extent;
    }
    if (is_half(dtype)) {
      multiply_halves(dtype, a, b, out, out_dtype,
                      bias_ != nullptr ? bias_ + column * size : nullptr);
    } else {
      multiply_directly(dtype, a, b, out);
    }
  }

 private:
  int64_t blocks_down() const { return ceil_div(a_.height, height_); }
  int64_t blocks_across() const { return ceil_div(b_.width, width_); }

  /// One tall product reads `b` once, where a batch would read it for each matrix.
  void stack_batches_that_share_b() {
    for (; batch_rank_ > 0 && !a_.is_transposed; --batch_rank_) {
      const size_t axis = batch_rank_ - 1;
      const int64_t stride = arguments_[step_.x.strides[axis]];
      const bool continues = a_.height == 1 ? stride >= a_.width : stride == a_.height * a_.pitch;
      if (!continues || arguments_[weights_.values.strides[axis]] != 0 ||
          arguments_[weights_.out.strides[axis]] != a_.height * out_pitch_) {
        return;
      }
      a_.pitch = stride / a_.height;
      a_.height *= arguments_[step_.batch[axis]];
    }
  }

  void choose_blocks() {
    const int64_t largest = is_half(step_.dtype) ? kHalfLimits.side : kLimits.side;
    height_ = a_.height;
    width_ = b_.width;
    while (true) {
      int64_t& longer = height_ > width_ ? height_ : width_;
      const bool is_narrow = longer >= std::max(kShortestLongSide, 4 * std::min(height_, width_));
      const int64_t wanted = is_narrow ? kWantedNarrowBlocks : kWantedBlocks;
      if (longer <= largest && (longer < 2 * kSideMultiple || block_count() >= wanted ||
                                block_cycles() < 2 * kTaskCycles)) {
        return;
      }
      longer = ceil_div(longer, 2 * kSideMultiple) * kSideMultiple;
    }
  }

  const ProductStep& step_;
  const ProductStep::Weights& weights_;
  std::byte* const bias_;
  const Arguments& arguments_;
  size_t batch_rank_;
  int64_t batch_count_ = 1;
  Matrix a_;
  Matrix b_;
  int64_t out_pitch_;
  int64_t height_ = 0;  // of a block
  int64_t width_ = 0;
};

}  // namespace

void run_matmul(const ProductStep& step, const Access* bias, const Arguments& arguments) {
  const Product product(step, bias, arguments);
  const int64_t count = product.block_count();
  const int64_t grain =
      blas_is_threaded() ? count : 1 + static_cast<int64_t>(kTaskCycles / product.block_cycles());
  parallel_for(count, grain, [&product](int64_t first, int64_t last) {
    for (int64_t block = first; block < last; ++block) {
      stop_if_exiting();
      product.run_block(block);
    }
  });
}

}  // namespace mlx_like::cpu

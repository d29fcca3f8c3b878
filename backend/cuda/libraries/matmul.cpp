#include "backend/cuda/libraries/matmul.h"

#include <algorithm>
#include <span>

#include "backend/cuda/libraries/product.h"
#include "mlx_like/runtime/product.h"

namespace mlx_like::cuda {
namespace {

// Kernels put the batch on an axis of the grid that ends at 65,535.
constexpr int64_t kMaxBatch = 32768;

struct Operands {
  const std::byte* a;
  const std::byte* b;
  std::byte* out;
};

class MatmulLauncher final : public Launcher {
 public:
  MatmulLauncher(const Target& target, const ProductStep& step)
      : gpu_(target.gpu),
        multiprocessors_(target.multiprocessors),
        step_(step),
        bias_(bias_of(step)) {}

  size_t scratch_bytes(const Arguments& arguments) override {
    choose_products(layout_of(step_, arguments).product);
    return std::max(whole_->workspace_bytes(), rest_ ? rest_->workspace_bytes() : 0);
  }

  bool launch(const Launch& launch) override {
    const Arguments& arguments = launch.arguments;
    const MatmulLayout layout = layout_of(step_, arguments);
    choose_products(layout.product);
    const ProductStep::Weights& weights = step_.weights[0];
    launch_loops(
        launch, layout.loops,
        {arguments.origin(step_.x, step_.dtype), arguments.origin(weights.values, step_.dtype),
         arguments.origin(weights.out, step_.out_dtype())});
    return false;
  }

 private:
  void choose_products(const ProductShape& shape) {
    if (shape == shape_) return;
    ProductShape part = shape;
    if (multiprocessors_ < gpu_.multiprocessor_count()) part.multiprocessors = multiprocessors_;
    part.batch = std::min(shape.batch, kMaxBatch);
    std::shared_ptr<const Product> whole = Product::of(gpu_, part);
    part.batch = shape.batch % part.batch;
    rest_ = part.batch > 0 ? Product::of(gpu_, part) : nullptr;
    whole_ = std::move(whole);
    shape_ = shape;
  }

  Operands moved(const Operands& origin, const BatchAxis& axis, int64_t index) const {
    const int64_t bytes = index * static_cast<int64_t>(size_of(step_.dtype));
    const int64_t out_bytes = index * static_cast<int64_t>(size_of(step_.out_dtype()));
    return {origin.a + bytes * axis.a, origin.b + bytes * axis.b,
            origin.out + out_bytes * axis.out};
  }

  void launch_loops(const Launch& launch, std::span<const BatchAxis> loops,
                    const Operands& origin) const {
    if (loops.empty()) {
      launch_batch(launch, origin);
      return;
    }
    for (int64_t i = 0; i < loops[0].extent; ++i) {
      launch_loops(launch, loops.subspan(1), moved(origin, loops[0], i));
    }
  }

  void launch_batch(const Launch& launch, const Operands& origin) const {
    const BatchAxis axis{shape_.batch, shape_.a.batch_stride, shape_.b.batch_stride,
                         shape_.out.batch_stride};
    const void* const bias =
        bias_ != nullptr ? launch.arguments.origin(*bias_, step_.dtype) : nullptr;
    const int64_t piece = whole_->shape().batch;
    for (int64_t first = 0; first < axis.extent; first += piece) {
      const Product& product = first + piece <= axis.extent ? *whole_ : *rest_;
      const Operands at = moved(origin, axis, first);
      product.launch(launch.stream, at.a, at.b, at.out, launch.arguments.scratch, bias);
    }
  }

  Gpu& gpu_;
  const int multiprocessors_;
  const ProductStep& step_;
  const Access* const bias_;
  /// The last run's shape, whose batch is cut into pieces of `whole_` and at most one of `rest_`.
  ProductShape shape_;
  std::shared_ptr<const Product> whole_, rest_;
};

}  // namespace

std::unique_ptr<Launcher> make_matmul_launcher(const Target& target, const ProductStep& step) {
  return std::make_unique<MatmulLauncher>(target, step);
}

}  // namespace mlx_like::cuda

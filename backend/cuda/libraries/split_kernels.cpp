#include "backend/cuda/libraries/split_kernels.h"

#include "backend/cuda/driver/device.h"
#include "backend/cuda/jit/kernel_text.h"
#include "backend/cuda/libraries/cublaslt_product.h"
#include "mlx_like/base/error.h"
#include "mlx_like/base/integers.h"

namespace mlx_like::cuda::split {
namespace {

/// In a shorter sum, plain float32 rounds too seldom to be the less accurate.
constexpr int64_t kMinTerms = 256;

// Costs, in the time that one multiprocessor takes for a step of a tile in plain float32.
constexpr double kStepCost = 0.42;
constexpr double kTileCost = 0.6;
constexpr double kPanelCost = 0.8;
constexpr double kLaunchCost = 2;

std::string name_of(Form form) {
  return form == Form::matrices ? "split::Matrices" : "split::Convolution";
}

std::string header_of(Form form) {
  return form == Form::matrices ? "split/matrices.cuh" : "split/convolution.cuh";
}

}  // namespace

bool Work::beats(double multiplications, int multiprocessors) const {
  const auto rounds = static_cast<double>(ceil_div(tiles, multiprocessors));
  const double cost = rounds * (static_cast<double>(steps) * kStepCost + kTileCost) +
                      static_cast<double>(panels) * kPanelCost / multiprocessors + kLaunchCost;
  return cost < multiplications / multiprocessors / (kLines * kLines * kStepDepth);
}

bool is_suitable(const Gpu& gpu, int64_t terms) {
  // On other cards, six products of bfloat16 take about as long as one of float32, or longer.
  return (gpu.compute_capability() == 80 || gpu.compute_capability() == 90) && terms >= kMinTerms &&
         !allows_tf32();
}

bool starts_on_vectors(const float* first, int64_t strides) {
  return (reinterpret_cast<int64_t>(first) | strides * int64_t{sizeof(float)}) % kVectorBytes == 0;
}

std::string splitting_source(Form form) {
  return KernelText{.header = header_of(form),
                    .bounds = "split::kSplittingThreads",
                    .parameters = name_of(form) + "::Parameters",
                    .body = concat("  ", name_of(form), "::make_panels(p);\n")}
      .source();
}

std::string product_source(Form form, int compute_capability) {
  const bool is_hopper = compute_capability == 90;
  const std::string pipeline = concat(is_hopper ? "split::GroupPipeline<" : "split::WarpPipeline<",
                                      name_of(form), ", ", stages_for(compute_capability), '>');
  return concat("#include \"backend/cuda/kernels/", header_of(form), "\"\n") +
         KernelText{
             .header = is_hopper ? "hopper/split_pipeline.cuh" : "split/product.cuh",
             .bounds = "split::kProductThreads, 1",
             .parameters = name_of(form) + "::Parameters",
             .body = concat("  split::multiply_panels<", name_of(form), ", ", pipeline, ">(p);\n")}
             .source();
}

Kernels::Kernels(Gpu& gpu, int multiprocessors, Form form)
    : multiprocessors_(multiprocessors),
      shared_bytes_(stages_for(gpu.compute_capability()) * 2 * kPanelBytes),
      splitting_(Kernel::find(gpu, splitting_source(form))),
      multiplying_(Kernel::find(gpu, product_source(form, gpu.compute_capability()))) {}

}  // namespace mlx_like::cuda::split

#include "mlx_like/runtime/routines/convolution.h"

#include <algorithm>
#include <cstdlib>

#include "backend/cuda/jit/kernel.h"
#include "backend/cuda/jit/kernel_text.h"
#include "backend/cuda/kernels/convolution/parameters.h"
#include "backend/cuda/libraries/cudnn_plan.h"
#include "backend/cuda/routines/routines.h"
#include "backend/cuda/routines/split_convolution.h"
#include "mlx_like/base/error.h"
#include "mlx_like/base/integers.h"

namespace mlx_like::cuda {
namespace {

using Part = Convolution::Part;

constexpr uint32_t kBlockThreads = 256;
/// Sums are cut into shares until there are so many threads. No device has a say in that, so
/// results are the same in any partition.
constexpr int64_t kWantedThreads = int64_t{1} << 18;
constexpr int64_t kMaxShares = 512;
constexpr int64_t kMinShareProducts = 32;
constexpr int64_t kMaxNarrowIndex = int64_t{1} << 28;

ConvolutionParameters parameters_of(const Convolution& c) {
  ConvolutionParameters p{};
  p.image = c.image;
  p.filter = c.filter;
  p.result = c.result;
  p.groups = c.groups;
  p.image_channels = c.image_channels;
  p.result_channels = c.result_channels;
  for (int i = 0; i < Convolution::kAxes; ++i) {
    const Convolution::Axis& a = c.axes[i];
    p.axes[i] = {a.image, a.taps, a.result, a.stride, a.padding, a.dilation};
  }
  int64_t term_products = 1;
  if (c.made == Part::filter) {
    p.tasks = p.elements = c.groups * c.result_channels * c.taps() * c.image_channels;
    p.terms = c.result_positions();
  } else {
    const bool makes_image = c.made == Part::image;
    const int64_t length = makes_image ? c.axes[2].image : c.axes[2].result;
    const int64_t step = makes_image ? c.axes[2].stride : 1;
    p.elements = c.groups * (makes_image ? c.image_positions() * c.image_channels
                                         : c.result_positions() * c.result_channels);
    p.strips = std::min(step, length) * ceil_div(length, step * kStripLength);
    p.tasks = p.elements / length * p.strips;
    p.terms = c.taps();
    term_products = makes_image ? c.result_channels : c.image_channels;
  }
  const int64_t shares =
      std::min({kWantedThreads / p.tasks, p.terms * term_products / kMinShareProducts, kMaxShares});
  p.share_terms = ceil_div(p.terms, std::max<int64_t>(shares, 1));
  p.shares = ceil_div(p.terms, p.share_terms);
  return p;
}

/// Whether every offset and position, and the sum of any few, fits 32 bits.
bool is_narrow(const Convolution& c) {
  const auto is_small = [](const Convolution::Axis& a) {
    return std::max({std::abs(a.padding), a.taps * a.dilation,
                     (a.result + kStripLength) * a.stride}) <= kMaxNarrowIndex;
  };
  return std::ranges::all_of(c.axes, is_small) &&
         c.groups * std::max({c.image_positions() * c.image_channels,
                              c.result_positions() * c.result_channels,
                              c.result_channels * c.taps() * c.image_channels}) <=
             kMaxNarrowIndex;
}

std::string types_of(Dtype dtype) {
  return concat(type_of(dtype), ", ", type_of(accumulator_of(dtype)));
}

std::string sums_source(const Convolution& c, bool narrow) {
  static constexpr const char* kParts[] = {"image", "filter", "result"};
  return KernelText{.header = "convolution/convolution.cuh",
                    .bounds = concat(kBlockThreads),
                    .parameters = "ConvolutionParameters",
                    .body = concat("  const DirectConvolution<", types_of(c.dtype),
                                   narrow ? ", int32_t" : ", int64_t", "> convolution(p);\n",
                                   "  if (convolution.has_work()) convolution.make_",
                                   kParts[static_cast<size_t>(c.made)], "();\n")}
      .source();
}

std::string add_shares_source(Dtype dtype) {
  return KernelText{.header = "convolution/convolution.cuh",
                    .bounds = concat(kBlockThreads),
                    .parameters = "AddSharesParameters",
                    .body = concat("  add_shares<", types_of(dtype), ">(p);\n")}
      .source();
}

Grid grid_of(int64_t threads) {
  return {.blocks_x = checked_blocks(ceil_div(threads, kBlockThreads)), .threads_x = kBlockThreads};
}

/// Large float32 convolutions are split for tensor cores. cuDNN does what it can of all others but
/// the light ones, and generated kernels the rest.
class ConvolutionLauncher final : public Launcher {
 public:
  ConvolutionLauncher(const Target& target, const RoutineStep& step)
      : gpu_(target.gpu),
        multiprocessors_(target.multiprocessors),
        step_(step),
        is_light_(options_from<Convolution::Options>(step.options).is_light) {}

  size_t scratch_bytes(const Arguments& arguments) override {
    const Convolution c({step_, arguments});
    if (const auto method = split_for(c)) {
      split_kernels();
      return method->scratch_bytes();
    }
    if (const auto plan = plan_for(c)) return plan->workspace_bytes();
    const ConvolutionParameters p = parameters_of(c);
    sums_kernel(c);
    if (p.shares == 1) return 0;
    add_shares_kernel(c);
    return p.shares * p.elements * size_of(accumulator_of(c.dtype));
  }

  void warm(const Arguments& arguments) override {
    if (is_light_) scratch_bytes(arguments);
  }

  bool can_replay() const override { return is_light_; }

  bool launch(const Launch& launch) override {
    const Convolution c({step_, launch.arguments});
    if (const auto method = split_for(c)) {
      method->launch(launch, split_kernels());
      return false;
    }
    const std::array<void*, 3> operands{c.image, c.filter, c.result};
    std::byte* const scratch = launch.arguments.scratch;
    if (const auto plan = plan_for(c)) {
      plan->launch(launch.stream, operands, scratch);
      return false;
    }
    ConvolutionParameters p = parameters_of(c);
    if (p.shares > 1) p.partials = scratch;
    sums_kernel(c).launch_with(launch, grid_of(p.tasks * p.shares), p);
    if (p.shares > 1) {
      add_shares_kernel(c).launch_with(
          launch, grid_of(p.elements),
          AddSharesParameters{scratch, operands[static_cast<size_t>(c.made)], p.shares,
                              p.elements});
    }
    return false;
  }

 private:
  std::optional<SplitConvolution> split_for(const Convolution& c) const {
    return is_light_ ? std::nullopt : SplitConvolution::of(gpu_, multiprocessors_, c);
  }

  const split::Kernels& split_kernels() {
    if (!split_kernels_) split_kernels_.emplace(gpu_, multiprocessors_, split::Form::convolution);
    return *split_kernels_;
  }

  std::shared_ptr<CudnnPlan> plan_for(const Convolution& c) const {
    return is_light_ ? nullptr : cudnn_plan(gpu_, c);
  }

  Kernel& sums_kernel(const Convolution& c) {
    const bool narrow = is_narrow(c);
    std::shared_ptr<Kernel>& kernel = narrow ? narrow_sums_ : wide_sums_;
    if (!kernel) kernel = Kernel::find(gpu_, sums_source(c, narrow));
    return *kernel;
  }

  Kernel& add_shares_kernel(const Convolution& c) {
    if (!add_shares_) add_shares_ = Kernel::find(gpu_, add_shares_source(c.dtype));
    return *add_shares_;
  }

  Gpu& gpu_;
  const int multiprocessors_;
  const RoutineStep& step_;
  const bool is_light_;
  std::shared_ptr<Kernel> narrow_sums_, wide_sums_, add_shares_;
  std::optional<split::Kernels> split_kernels_;
};

}  // namespace

std::unique_ptr<Launcher> make_convolution_launcher(const Target& target, const RoutineStep& step) {
  return std::make_unique<ConvolutionLauncher>(target, step);
}

}  // namespace mlx_like::cuda

#include "backend/cuda/libraries/cufft.h"
#include "backend/cuda/routines/algebra_kernel.h"
#include "backend/cuda/routines/routines.h"
#include "mlx_like/base/integers.h"

namespace mlx_like::cuda {
namespace {

/// The scratch has the copy of the input that a real inverse may overwrite, and then the work area.
class FourierLauncher final : public Launcher {
 public:
  FourierLauncher(Gpu& gpu, const RoutineStep& step)
      : gpu_(gpu),
        step_(step),
        options_(options_from<FourierOptions>(step.options)),
        copy_(gpu, "copy_spectrum", "SpectrumParameters", complex64) {}

  void warm(const Arguments& /*arguments*/) override {
    if (copies()) copy_.warm();
  }

  size_t scratch_bytes(const Arguments& arguments) override {
    const RoutineRun run(step_, arguments);
    return copy_bytes(run) + FourierPlan::of(gpu_, FourierShape(run))->work_bytes();
  }

  bool launch(const Launch& launch) override {
    const RoutineRun run(step_, launch.arguments);
    const Tensor& input = run.inputs[0];
    std::byte* const scratch = launch.arguments.scratch;
    if (copies()) {
      const Shape& signal = run.outputs[0].shape;
      const auto length = [&](size_t from_end) {
        return from_end <= options_.rank ? signal[signal.size() - from_end] : 1;
      };
      copy_.launch(launch,
                   {element_count(input.shape), reinterpret_cast<complex64_t*>(input.data),
                    reinterpret_cast<complex64_t*>(scratch), length(3), length(2), length(1)});
    }
    FourierPlan::of(gpu_, FourierShape(run))
        ->launch(launch.stream, options_.inverse, copies() ? scratch : input.data,
                 run.outputs[0].data, scratch + copy_bytes(run));
    return false;
  }

 private:
  bool copies() const { return options_.real && options_.inverse; }

  size_t copy_bytes(const RoutineRun& run) const {
    constexpr int64_t kAlignedBins = kBufferAlignment / sizeof(complex64_t);
    if (!copies()) return 0;
    return ceil_div(element_count(run.inputs[0].shape), kAlignedBins) * kBufferAlignment;
  }

  Gpu& gpu_;
  const RoutineStep& step_;
  const FourierOptions options_;
  AlgebraKernel<SpectrumParameters> copy_;
};

}  // namespace

std::unique_ptr<Launcher> make_fourier_launcher(const Target& target, const RoutineStep& step) {
  return std::make_unique<FourierLauncher>(target.gpu, step);
}

}  // namespace mlx_like::cuda

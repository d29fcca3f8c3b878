#include "backend/cuda/routines/routines.h"

#include "mlx_like/base/error.h"

namespace mlx_like::cuda {

std::unique_ptr<Launcher> make_launcher(const Target& target, const RoutineStep& step) {
  if (step.routine == Routine::projection) return make_projection_launcher(target, step);
  if (step.routine == Routine::factorisation) return make_factorisation_launcher(target, step);
  if (step.routine == Routine::fourier) return make_fourier_launcher(target, step);
  if (step.routine == Routine::scan) return make_scan_launcher(target, step);
  if (step.routine == Routine::sort) return make_sort_launcher(target, step);
  if (step.routine == Routine::convolution) return make_convolution_launcher(target, step);
  if (step.routine == Routine::attention || step.routine == Routine::attention_gradients) {
    return make_attention_launcher(target, step);
  }
  fail<DeviceError>(name_of(step.routine), "The CUDA backend does not have this routine.");
}

}  // namespace mlx_like::cuda

#include "backend/cuda/routines/routines.h"

#include "backend/cuda/routines/recurrence.h"
#include "mlx_like/base/error.h"

namespace mlx_like::cuda {

std::unique_ptr<Launcher> make_launcher(const Target& target, const RoutineStep& step) {
  switch (step.routine) {
    case Routine::scan:
      return make_scan_launcher(target, step);
    case Routine::sort:
      return make_sort_launcher(target, step);
    case Routine::convolution:
      return make_convolution_launcher(target, step);
    case Routine::recurrence:
      return make_recurrence_launcher(target, step);
    case Routine::recurrence_gradients:
      return make_recurrence_gradients_launcher(target, step);
    case Routine::fourier:
      return make_fourier_launcher(target, step);
    case Routine::factorisation:
      return make_factorisation_launcher(target, step);
    case Routine::attention:
    case Routine::attention_gradients:
      return make_attention_launcher(target, step);
    case Routine::thin_product:
      return make_thin_launcher(target, step);
    case Routine::projection:
      break;
  }
  fail<std::logic_error>("cuda", "There is no routine number ", static_cast<int>(step.routine),
                         ".");
}

}  // namespace mlx_like::cuda

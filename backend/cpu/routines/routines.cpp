#include "backend/cpu/routines/routines.h"

#include "mlx_like/base/error.h"

namespace mlx_like::cpu {

void run_routine(const RoutineRun& run) {
  switch (run.step.routine) {
    case Routine::scan:
      return run_scan(run);
    case Routine::sort:
      return run_sort(run);
    case Routine::convolution:
      return run_convolution(run);
    case Routine::recurrence:
      return run_recurrence(run);
    case Routine::recurrence_gradients:
      return run_recurrence_gradients(run);
    case Routine::fourier:
      return run_fourier(run);
    case Routine::factorisation:
      return run_factorisation(run);
    case Routine::attention:
      return run_attention(run);
    case Routine::attention_gradients:
      return run_attention_gradients(run);
    case Routine::thin_product:
      return run_thin_product(run);
    case Routine::projection:
      fail<std::logic_error>("cpu", "A projection must come as a ProductStep.");
  }
}

}  // namespace mlx_like::cpu

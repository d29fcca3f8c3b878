#include "backend/cpu/routines/routines.h"

#include "mlx_like/base/error.h"

namespace mlx_like::cpu {

void run_routine(const RoutineRun& run) {
  const Routine routine = run.step.routine;
  if (routine == Routine::convolution) return run_convolution(run);
  if (routine == Routine::factorisation) return run_factorisation(run);
  if (routine == Routine::fourier) return run_fourier(run);
  if (routine == Routine::scan) return run_scan(run);
  if (routine == Routine::sort) return run_sort(run);
  if (routine == Routine::projection) return run_projection(run);
  if (routine == Routine::attention) return run_attention(run);
  if (routine == Routine::attention_gradients) return run_attention_gradients(run);
  fail<DeviceError>(name_of(routine), "The CPU backend does not have this routine.");
}

}  // namespace mlx_like::cpu

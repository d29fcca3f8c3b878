#include "backend/cpu/routines/routines.h"

#include "mlx_like/base/error.h"

namespace mlx_like::cpu {

void run_routine(const RoutineRun& run) {
  const Routine routine = run.step.routine;
  if (routine == Routine::convolution) return run_convolution(run);
  fail<DeviceError>(name_of(routine), "The CPU backend does not have this routine.");
}

}  // namespace mlx_like::cpu

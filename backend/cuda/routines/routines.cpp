#include "backend/cuda/routines/routines.h"

#include "mlx_like/base/error.h"

namespace mlx_like::cuda {

std::unique_ptr<Launcher> make_launcher([[maybe_unused]] const Target& target,
                                        const RoutineStep& step) {
  fail<DeviceError>(name_of(step.routine), "The CUDA backend does not have this routine.");
}

}  // namespace mlx_like::cuda

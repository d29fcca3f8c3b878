#pragma once

#include "backend/cpu/fused/routine.h"
#include "backend/cpu/loops/loops.h"
#include "mlx_like/runtime/step.h"

namespace mlx_like::cpu {

/// Runs a step whose program was lowered to this routine, on the pool if it is large enough.
void run_fused(const FusedStep& step, const Routine& routine, const Loops& loops,
               const Arguments& arguments);

}  // namespace mlx_like::cpu

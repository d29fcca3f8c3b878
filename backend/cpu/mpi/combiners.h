#pragma once

#include "backend/cpu/mpi/library.h"
#include "mlx_like/runtime/communicator.h"

namespace mlx_like::mpi {

/// The op that reduces as ours do; MPI's own lose NaNs, and some builds saturate small integers.
/// The dtype is no half type, and is complex only for a sum.
Op op_for(Exchange::Kind kind, Dtype dtype);

}  // namespace mlx_like::mpi

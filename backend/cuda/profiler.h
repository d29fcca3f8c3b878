#pragma once

namespace mlx_like::cuda {

/// If a tool such as Nsight is attached, makes each task an NVTX range in the domain "mlx_like".
void offer_ranges_to_profiler();

}  // namespace mlx_like::cuda

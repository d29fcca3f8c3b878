// A kernel that runs several small steps, its pieces (bundles/bundle.h). Each is a struct with a
// type `Parameters` and a function `run(parameters, block)`.
#pragma once

#include "backend/cuda/kernels/common/block.cuh"
#include "backend/cuda/kernels/common/bundle_parameters.h"
#include "backend/cuda/kernels/common/order.cuh"

namespace mlx_like::cuda {

template <class Piece>
struct Seated {
  /// A later piece in this block sees what this one has stored.
  __forceinline__ void run(uint32_t thread, bool rehearses) const {
    const uint32_t number = blockIdx.x - seat.first_block;
    if (number >= seat.blocks) return;
    const uint3 size{seat.threads_x, 1U << seat.y_bits, seat.threads_z};
    const uint32_t line = thread >> seat.x_bits;
    if (thread < size.x * size.y * size.z) {
      Piece::run(parameters, {.thread = {thread - (line << seat.x_bits), line & (size.y - 1),
                                         line >> seat.y_bits},
                              .size = size,
                              .number = {number, 0},
                              .count = {seat.blocks, 1},
                              .is_whole = false,
                              .rehearses = rehearses});
    }
    __syncthreads();
  }

  Seat seat;
  typename Piece::Parameters parameters;
};

/// Waits for the kernels before, and runs the pieces. Most of their time would go into fetching
/// their code, parameters and weights, so they may first run once to no effect, ahead of the wait.
template <class... Pieces>
__forceinline__ void run_pieces(Order order, bool may_rehearse, const Seated<Pieces>&... pieces) {
#if __CUDA_ARCH__ >= 900
  uint32_t rehearsals = may_rehearse && (order == Order::after || order == Order::leading);
#else
  uint32_t rehearsals = 0;
#endif
#pragma unroll 1
  do {
    uint32_t thread = threadIdx.x;
#if __CUDA_ARCH__ >= 900
    // Both rounds must run the same instructions, and keep nothing in registers for each other.
    asm volatile("" : "+r"(rehearsals), "+r"(thread));
#endif
    if (rehearsals == 0) {
      await_earlier(order);
      drop_stale_lines();
    }
    (pieces.run(thread, rehearsals != 0), ...);
  } while (rehearsals-- != 0);
}

}  // namespace mlx_like::cuda

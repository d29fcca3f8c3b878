// Attention for few queries. The keys are dealt out to many teams of warps, whose partial results
// are merged within a block, and then between blocks: through each other's shared memory in a
// cluster of Form::kCluster, or, if the keys are many, by a second kernel.
#pragma once

#include "backend/cuda/kernels/attention/partials.cuh"
#include "backend/cuda/kernels/attention/steps.cuh"
#include "backend/cuda/kernels/attention/sweeps.cuh"
#include "backend/cuda/kernels/hopper/cluster_inbox.cuh"

namespace mlx_like::cuda::attention {

template <class Form>
class Decoder {
  static constexpr int kTeams = Form::kWarps / Form::kSlices;
  static constexpr int kCluster = Form::kCluster;
  static constexpr int kWidth = Form::kValueWidth;
  static constexpr int kPitch = Partial<Form>::kPitch;

 public:
  /// Reads no global memory, and so runs while the kernel before it does.
  __forceinline__ explicit Decoder(const DecodeParameters& p)
      : p_(p),
        blocks_(p.sharers.extent),
        block_(blockIdx.x - quotient(blockIdx.x, p.sharers) * blocks_),
        rows_(p, quotient(blockIdx.x, p.sharers)),
        sweep_(rows_),
        steps_(rows_, team() * blocks_ + block_, kTeams * blocks_) {
    if (steps_.exist()) sweep_.prefetch(steps_.key());
    if constexpr (kCluster > 1) {
      const int own_rows = (rows_.count - block_ + kCluster - 1) / kCluster;
      inbox_.expect(own_rows * kCluster * kPitch);
      inbox_.wait_for_the_others();
    }
  }

  __forceinline__ void run() {
    if (steps_.exist()) sweep_keys();
    // The partial results take the place of what the sweeps have in shared memory.
    __syncthreads();
    float* const of_teams = reinterpret_cast<float*>(shared_memory);
    sweep_.store(of_teams + team() * kPitch, kTeams * kPitch);
    __syncthreads();
    const auto of_block = [&](int row, int column) {
      return Partial<Form>::template merged<kTeams>(of_teams + row * kTeams * kPitch, kTeams,
                                                    column);
    };
    if constexpr (kCluster == 1) {
      deliver(0, 1, of_block);
    } else {
      // Row r goes to block r % kCluster.
      const auto of_blocks = [&](int row) {
        return of_teams + p_.inbox + row / kCluster * kCluster * kPitch;
      };
      for_each_four(0, 1, [&](int row, int column) {
        const Partial<Form> partial = of_block(row, column);
        float* const to = of_blocks(row) + block_ * kPitch;
        inbox_.send(row % kCluster, to + column, partial.sums);
        if (column == 0) inbox_.send(row % kCluster, to + kWidth, {partial.peak, partial.total});
      });
      deliver(block_, kCluster, [&](int row, int column) {
        inbox_.wait();
        return Partial<Form>::template merged<kCluster>(of_blocks(row), kCluster, column);
      });
    }
  }

 private:
  /// The shuffle tells the compiler that the lanes agree, which spares their registers.
  static int team() { return __shfl_sync(warp::kAllLanes, warp::number() / Form::kSlices, 0); }

  __forceinline__ void sweep_keys() {
    sweep_.load_queries();
    if constexpr (kHasMask<Form>) {
      for (Steps steps = steps_; steps.exist(); steps.advance(ShownSteps<Form>::kMaxCount)) {
        sweep_.start(steps.key());
        take(ShownSteps<Form>(rows_, steps));
      }
    } else {
      sweep_.start(steps_.key());
      take(steps_);
    }
  }

  /// The first one has been started.
  template <class AnySteps>
  __forceinline__ void take(AnySteps steps) {
    do {
      const int key = steps.key();
      steps.advance();
      sweep_.take(key, steps.exist(), steps.key());
    } while (steps.exist());
  }

  /// Shares out the columns of every `step`-th row among the block's threads.
  template <class Visit>
  __forceinline__ void for_each_four(int first_row, int step, const Visit& visit) const {
#pragma unroll 1
    for (uint32_t i = 4 * threadIdx.x;; i += 4 * Form::kWarps * kWarpSize) {
      const uint32_t row = first_row + i / kWidth * step;
      if (row >= rows_.count) return;
      visit(row, i % kWidth);
    }
  }

  /// Writes out those rows of `partial_at(row, column)`.
  template <class PartialAt>
  __forceinline__ void deliver(int first_row, int step, const PartialAt& partial_at) const {
    for_each_four(first_row, step, [&](int row, int column) {
      const int head = rows_.head(row);
      const int64_t at = result_row(p_.attention, rows_.example, head, rows_.query(row));
      const Partial<Form> partial = partial_at(row, column);
      if (kCluster > 1 || blocks_ == 1) return partial.finish(p_.attention, at, head, column);
      partial.store(p_.partials + (at * blocks_ + block_) * kPitch, column);
    });
  }

  const DecodeParameters& p_;
  /// Those that share these rows, and which of them this is.
  const uint32_t blocks_;
  const uint32_t block_;
  const DecodeRows<Form> rows_;
  Sweep<Form> sweep_;
  const Steps steps_;
  ClusterInbox inbox_;
};

}  // namespace mlx_like::cuda::attention

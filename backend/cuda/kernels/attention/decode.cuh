// Attention for few queries. The keys are dealt out to many warps, whose partial results are merged
// in up to three rounds: within a block, within a cluster of Form::kCluster blocks through each
// other's shared memory, and, only if the keys are many, between clusters by a second kernel.
#pragma once

#include "backend/cuda/kernels/attention/sweeps.cuh"
#include "backend/cuda/kernels/hopper/cluster_inbox.cuh"

namespace mlx_like::cuda::attention {

extern __shared__ float4 shared_memory[];

/// One column of a partial result.
template <class Form>
struct Partial {
  static constexpr int kWidth = Form::kValueWidth;
  static constexpr int kPitch = kWidth + kPartialExtras;

  /// Of `count` partial results that lie in turn.
  static __forceinline__ Partial merged(const float* partials, int count, int column) {
    Partial all{0, kLowest, 0};
#pragma unroll 8
    for (int i = 0; i < count; ++i) all.peak = fmaxf(all.peak, partials[i * kPitch + kWidth]);
#pragma unroll 8
    for (int i = 0; i < count; ++i) {
      const float2 extras = *reinterpret_cast<const float2*>(partials + i * kPitch + kWidth);
      const float shrink = exp_of_difference(extras.x, all.peak);
      all.sum = fmaf(partials[i * kPitch + column], shrink, all.sum);
      all.total = fmaf(extras.y, shrink, all.total);
    }
    return all;
  }

  __forceinline__ void store(float* partial, int column) const {
    partial[column] = sum;
    if (column == 0) *reinterpret_cast<float2*>(partial + kWidth) = {peak, total};
  }

  __forceinline__ void send(const ClusterInbox& inbox, int rank, float* partial, int column) const {
    inbox.send(rank, partial + column, sum);
    if (column < 2) inbox.send(rank, partial + kWidth + column, column == 0 ? peak : total);
  }

  /// Where this is of all the keys.
  __forceinline__ void finish(const AttentionParameters& p, int64_t row, int head,
                              int column) const {
    float result = __fdividef(sum, total);
    if constexpr (!scalar::kSame<typename Form::Sink, Absent>) {
      const float sink = sink_of<Form>(p, head);
      const float greater = fmaxf(peak, sink);
      const float shrink = exp_of_difference(peak, greater);
      result = __fdividef(sum * shrink, fmaf(total, shrink, exp_of_difference(sink, greater)));
    }
    static_cast<typename Form::Element*>(p.result)[row * kWidth + column] = result;
  }

  float sum, peak, total;
};

template <class Form>
class Decoder {
  static constexpr int kWarps = Form::kWarps;
  static constexpr int kCluster = Form::kCluster;
  static constexpr int kWidth = Form::kValueWidth;
  static constexpr int kPitch = Partial<Form>::kPitch;

 public:
  /// Reads no global memory, and so runs while the kernel before it does. It prefetches the very
  /// addresses that it loads first, so that those are worked out early too.
  __forceinline__ explicit Decoder(const DecodeParameters& p)
      : p_(p),
        blocks_(kCluster * p.parts),
        block_(blockIdx.x % blocks_),
        rows_(p.attention, blockIdx.x / blocks_, p.row_blocks),
        sweep_(rows_),
        first_key_(max(rows_.query(0) + p.attention.first_seen, 0) +
                   (warp::number() * blocks_ + block_) * Form::kStep) {
    if constexpr (kCluster > 1) {
      const int own_rows = (rows_.count - rank() + kCluster - 1) / kCluster;
      inbox_.expect(own_rows * kCluster * (kWidth + 2));
    }
    sweep_.for_each_share(rows_, first_key_,
                          [](auto& share, auto* row, int first) { share.prefetch(row, first); });
    if constexpr (kCluster > 1) inbox_.wait_for_the_others();
  }

  __forceinline__ void run() {
    sweep_keys();
    float* const of_warps = reinterpret_cast<float*>(shared_memory);
    sweep_.store(of_warps + warp::number() * kPitch, kWarps * kPitch, rows_.count);
    __syncthreads();
    const auto of_block = [&](int row, int column) {
      return Partial<Form>::merged(of_warps + row * kWarps * kPitch, kWarps, column);
    };
    if constexpr (kCluster == 1) {
      deliver(0, 1, of_block);
    } else {
      // Row r goes to the block of rank r % kCluster.
      const auto of_blocks = [&](int row) {
        return of_warps + (rows_.count * kWarps + row / kCluster * kCluster) * kPitch;
      };
      for_each_element(0, 1, [&](int row, int column) {
        of_block(row, column)
            .send(inbox_, row % kCluster, of_blocks(row) + rank() * kPitch, column);
      });
      deliver(rank(), kCluster, [&](int row, int column) {
        inbox_.wait();
        return Partial<Form>::merged(of_blocks(row), kCluster, column);
      });
    }
  }

 private:
  int rank() const { return block_ % kCluster; }

  __forceinline__ void sweep_keys() {
    const auto load = [](auto& share, auto* row, int first) { share.load(row, first); };
    int key = first_key_;
    if (key >= p_.attention.key_count) return;
    // The queries come last, since they are rearranged, and so waited for, at once.
    sweep_.for_each_share(rows_, key, load);
    sweep_.load_queries();
    while (true) {
      sweep_.add(rows_, key);
      key += blocks_ * kWarps * Form::kStep;
      if (key >= p_.attention.key_count) return;
      sweep_.for_each_share(rows_, key, load);
    }
  }

  /// Shares out the columns of every `step`-th row among the block's threads.
  template <class Visit>
  __forceinline__ void for_each_element(int first_row, int step, const Visit& visit) const {
#pragma unroll 1
    for (uint32_t i = threadIdx.x;; i += kWarps * kWarpSize) {
      const uint32_t row = first_row + i / kWidth * step;
      if (row >= rows_.count) return;
      visit(row, i % kWidth);
    }
  }

  /// Writes out those rows of `partial_at(row, column)`.
  template <class PartialAt>
  __forceinline__ void deliver(int first_row, int step, const PartialAt& partial_at) const {
    for_each_element(first_row, step, [&](int row, int column) {
      const int head = rows_.head(row);
      const int64_t at = result_row(p_.attention, rows_.example, head, rows_.query(row));
      const Partial<Form> partial = partial_at(row, column);
      if (p_.parts == 1) return partial.finish(p_.attention, at, head, column);
      partial.store(p_.partials + (at * p_.parts + block_ / kCluster) * kPitch, column);
    });
  }

  const DecodeParameters& p_;
  /// Those that share these rows, and which of them this is.
  const uint32_t blocks_;
  const uint32_t block_;
  const DecodeRows<Form> rows_;
  Sweep<Form> sweep_;
  const int first_key_;
  ClusterInbox inbox_;
};

/// A block for each row of the result, and a thread for each column.
template <class Form>
__forceinline__ void merge_parts(const DecodeParameters& p) {
  const float* const partials = p.partials + int64_t{blockIdx.x} * p.parts * Partial<Form>::kPitch;
  Partial<Form>::merged(partials, p.parts, threadIdx.x)
      .finish(p.attention, blockIdx.x, blockIdx.x % p.attention.heads, threadIdx.x);
}

}  // namespace mlx_like::cuda::attention

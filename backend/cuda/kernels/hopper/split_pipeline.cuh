// The pipeline of split/product.cuh for compute capability 9.0. The copy engine brings the panels,
// and two groups of four warps take turns: one adds up its last step while the other multiplies.
#pragma once

#include "backend/cuda/kernels/hopper/phased_barrier.cuh"
#include "backend/cuda/kernels/hopper/warpgroup_products.cuh"
#include "backend/cuda/kernels/split/product.cuh"

namespace mlx_like::cuda::split {

#define MLX_LIKE_FOUR(i) "+f"(c[i][0]), "+f"(c[i][1]), "+f"(c[i][2]), "+f"(c[i][3])
#define MLX_LIKE_SIXTEEN(i) \
  MLX_LIKE_FOUR(i), MLX_LIKE_FOUR(i + 1), MLX_LIKE_FOUR(i + 2), MLX_LIKE_FOUR(i + 3)

/// c (64 × 128) = a (64 × 16) bᵀ, or += if kAdds.
template <bool kAdds>
__forceinline__ void start_term(float (*c)[4], const uint32_t (&a)[4], uint64_t b) {
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, "
      "%18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34,"
      " %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, "
      "%51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}, "
      "{%64, %65, %66, %67}, %68, %69, 1, 1, 0;"
      : MLX_LIKE_SIXTEEN(0), MLX_LIKE_SIXTEEN(4), MLX_LIKE_SIXTEEN(8), MLX_LIKE_SIXTEEN(12)
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(kAdds ? 1 : 0));
}

#undef MLX_LIKE_SIXTEEN
#undef MLX_LIKE_FOUR

template <class Form, int kStages>
class GroupPipeline {
 public:
  __forceinline__ explicit GroupPipeline(const typename Form::Parameters& p)
      : feed_(p),
        warp_(__shfl_sync(warp::kAllLanes, warp::number(), 0)),
        group_(warp_ / kGroupWarps) {
    if (threadIdx.x < kStages) {
      full(threadIdx.x).set_up_for_bulk_copies(1);
      empty(threadIdx.x).set_up_for_bulk_copies(kProductThreads / kWarpSize);
    }
    __syncthreads();
#pragma unroll 1
    for (uint32_t step = 0; step < kStages - 1; ++step) fill(step);
    if (group_ == 1) end_turn();
  }

  __forceinline__ void multiply_step(Sums& sums) {
    const uint32_t stage = step_ % kStages;
    full(stage).wait(step_ / kStages % 2);
    Rows rows(stage_at(stage));
    const uint64_t columns = descriptor_of(stage_at(stage) + kPanelBytes);
    await_turn();
    warp::begin_products();
#pragma unroll
    for (int i = 0; i < kTerms * kSlices; ++i) {
      const auto& a = rows.parts[part_of_a(i / kSlices)][i % kSlices];
      const uint64_t b = columns + place_of(part_of_b(i / kSlices), i % kSlices * 2, 0) / 16;
      i == 0 ? start_term<false>(sums.parts[0], a, b) : start_term<true>(sums.parts[0], a, b);
    }
    warp::commit_products();
    end_turn();
    warp::finish_products<0>(sums);
    if (warp::lane() == 0) empty(stage).arrive();
    fill(step_ + kStages - 1);
    ++step_;
  }

  __forceinline__ void finish() const {
    if (group_ == 0) await_turn();
  }

 private:
  static constexpr int kGroupWarps = 4;

  struct Barriers {
    uint64_t full[kStages], empty[kStages];
  };

  static __forceinline__ Barriers& barriers() {
    __shared__ Barriers all;
    return all;
  }
  static PhasedBarrier full(uint32_t stage) { return PhasedBarrier(&barriers().full[stage]); }
  static PhasedBarrier empty(uint32_t stage) { return PhasedBarrier(&barriers().empty[stage]); }

  static char* stage_at(uint32_t stage) {
    return reinterpret_cast<char*>(stages) + stage * kStageBytes;
  }

  /// An unswizzled operand has its address, and the distances between its 8 × 8 matrices along k
  /// and along the lines, each in units of 16 bytes.
  static __forceinline__ uint64_t descriptor_of(const char* panel) {
    constexpr uint64_t kAlongK = place_of(0, 1, 0) / 16;
    constexpr uint64_t kAlongLines = place_of(0, 0, 8) / 16;
    const auto start = static_cast<uint32_t>(__cvta_generic_to_shared(panel)) % (1 << 18) / 16;
    return kAlongLines << 32 | kAlongK << 16 | start;
  }

  __forceinline__ void await_turn() const {
    asm volatile("bar.sync %0, %1;" ::"r"(1 + group_), "n"(kProductThreads) : "memory");
  }
  __forceinline__ void end_turn() const {
    asm volatile("bar.arrive %0, %1;" ::"r"(2 - group_), "n"(kProductThreads) : "memory");
  }

  /// The first warp starts to copy a step, once every warp has left the stage that it takes.
  __forceinline__ void fill(uint32_t step) {
    if (warp_ != 0 || !feed_.has_more()) return;
    const uint32_t stage = step % kStages;
    if (step >= kStages) empty(stage).wait((step / kStages - 1) % 2);
    if (warp::is_elected()) {
      full(stage).arrive_and_expect(kStageBytes);
      constexpr int kRuns = Form::Cursor::kAdjacentRuns;
#pragma unroll
      for (int run = 0; run < kPanelRuns; run += kRuns) {
        full(stage).start_bulk_copy(stage_at(stage) + run * kRunBytes, feed_.cursor.run_of_a(run),
                                    kRuns * kRunBytes);
      }
      full(stage).start_bulk_copy(stage_at(stage) + kPanelBytes, feed_.cursor.b, kPanelBytes);
    }
    feed_.advance();
  }

  Feed<Form> feed_;
  const int warp_, group_;
  uint32_t step_ = 0;
};

}  // namespace mlx_like::cuda::split

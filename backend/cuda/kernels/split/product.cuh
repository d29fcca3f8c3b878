// Multiplies the panels. Each block takes one tile after another, and each warp 16 of its rows.
//
// Tensor cores round their sums towards zero, so a long sum on them drifts. They therefore sum only
// one step, the smallest terms first, and the steps are added in ordinary float32.
#pragma once

#include "backend/cuda/kernels/split/tiles.cuh"

namespace mlx_like::cuda::split {

extern __shared__ __align__(128) uint4 stages[];

inline constexpr int kStageBytes = 2 * kPanelBytes;
/// A product on tensor cores takes 16 of k.
inline constexpr int kSlices = kStepDepth / 16;

/// The parts of a and b to multiply, in order. Each of the other three is below 2⁻²⁴ of the whole.
inline constexpr int kTerms = 6;
constexpr int part_of_a(int term) { return term == 0 ? 2 : term == 2 || term == 3 ? 1 : 0; }
constexpr int part_of_b(int term) { return term == 1 ? 2 : term == 2 || term == 4 ? 1 : 0; }

/// In bytes, from the start of a panel.
constexpr int place_of(int part, int vector, int line) {
  return ((part * kStepVectors + vector) * kLines + line) * kVectorBytes;
}

/// The warp's rows of a panel of a.
struct Rows {
  __forceinline__ explicit Rows(const char* panel) {
    panel += place_of(0, warp::lane() / 16, Sums::first_row() + warp::lane() % 16);
#pragma unroll
    for (int i = 0; i < kParts * kSlices; ++i) {
      warp::load_matrices<false>(parts[i / kSlices][i % kSlices],
                                 panel + place_of(i / kSlices, i % kSlices * 2, 0));
    }
  }

  uint32_t parts[kParts][kSlices][4];
};

/// A pipeline brings the feed's panels into shared memory, and multiplies one step after another.
/// In this one all threads copy, and each warp multiplies alone.
template <class Form, int kStages>
class WarpPipeline {
 public:
  __forceinline__ explicit WarpPipeline(const typename Form::Parameters& p) : feed_(p) {
#pragma unroll 1
    for (int stage = 0; stage < kStages - 1; ++stage) fill(stage);
  }

  __forceinline__ void multiply_step(Sums& sums) {
    wait_for_copies<kStages - 2>();
    __syncthreads();
    fill((stage_ + kStages - 1) % kStages);
    const char* const panels = reinterpret_cast<const char*>(stages) + stage_ * kStageBytes;
    stage_ = (stage_ + 1) % kStages;

    const Rows rows(panels);
    const char* const columns =
        panels + kPanelBytes + place_of(0, warp::lane() / 8, warp::lane() % 8);
    sums = {};
#pragma unroll
    for (int n = 0; n < kLines / 8; ++n) {
      uint32_t b[kParts][2 * kSlices];
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        warp::load_matrices<false>(b[part], columns + place_of(part, 0, 8 * n));
      }
#pragma unroll
      for (int i = 0; i < kTerms * kSlices; ++i) {
        const uint32_t* const right = b[part_of_b(i / kSlices)] + i % kSlices * 2;
        warp::mma<bfloat16_t>(sums.parts[0][n], rows.parts[part_of_a(i / kSlices)][i % kSlices],
                              right[0], right[1]);
      }
    }
  }

  void finish() {}

 private:
  __forceinline__ void fill(int stage) {
    if (feed_.has_more()) {
      char* const to = reinterpret_cast<char*>(stages) + stage * kStageBytes;
#pragma unroll
      for (int round = 0; round < kPanelBytes / kVectorBytes / kProductThreads; ++round) {
        const uint32_t at = (round * kProductThreads + threadIdx.x) * kVectorBytes;
        copy_async<kVectorBytes>(to + at, feed_.cursor.run_of_a(at / kRunBytes) + at % kRunBytes);
        copy_async<kVectorBytes>(to + kPanelBytes + at, feed_.cursor.b + at);
      }
      feed_.advance();
    }
    commit_copies();
  }

  Feed<Form> feed_;
  int stage_ = 0;
};

template <class Form, class Pipeline>
__forceinline__ void multiply_panels(const typename Form::Parameters& p) {
  Pipeline pipeline(p);
#pragma unroll 1
  for (uint32_t tile = blockIdx.x; tile < tile_count(p.tiling); tile += gridDim.x) {
    Sums total{};
#pragma unroll 1
    for (uint32_t step = 0; step < p.tiling.steps; ++step) {
      Sums sums;
      pipeline.multiply_step(sums);
      Sums::for_each([&](int i, int j) { total(i, j) += sums(i, j); });
    }
    Output<Form>(p, Place(p.tiling, tile)).finish(total);
  }
  pipeline.finish();
}

}  // namespace mlx_like::cuda::split

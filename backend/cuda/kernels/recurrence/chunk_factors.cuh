// The part of the chunked form that needs no state. A warp takes one chunk of one head. With the
// chunk's queries and keys as the rows of Q and K, and D(i, j) the product of the decays after
// token j up to token i:
//
//   to_updates = (I + the strictly lower part of diag(β) (K Kᵀ ⊙ D))⁻¹
//   to_results = the lower part of Q Kᵀ ⊙ D
//
// D is made of products alone, so a decay may be zero. The inverse is found by substitution.
#pragma once

#include "backend/cuda/kernels/recurrence/fragments.cuh"

namespace mlx_like::cuda::recurrence {

static_assert(kChunkLength == kWarpSize, "a lane has one token");

template <class Form>
class ChunkFactoring {
 public:
  __forceinline__ explicit ChunkFactoring(const ChunkParameters& c) : c_(c), p_(c.recurrence) {}

  __forceinline__ void run() {
    // Neighbouring warps have neighbouring heads, which may share their keys.
    const int64_t task = int64_t{blockIdx.x} * Form::kWarps + warp::number();
    const int64_t example = task / p_.heads / c_.chunks;
    if (example >= c_.batch) return;
    const int head = task % p_.heads;
    const int64_t chunk = task / p_.heads % c_.chunks;
    const int64_t first = chunk * kChunkLength;
    const int count = min(p_.length - first, int64_t{kChunkLength});

    const int j = warp::lane();
    const auto gate = [&](const TokenRows& rows, float filler) {
      return j < count ? rows.at<float>(example, head)[(first + j) * rows.stride] : filler;
    };
    const float decay = gate(p_.decays, 1);
    const float rate = gate(p_.rates, 0);
    const auto rows_of = [&](const TokenRows& rows) {
      return rows.at<Element>(example, head / p_.heads_per_key_head) + first * rows.stride;
    };
    __shared__ WideSquare squares[Form::kWarps][Form::kCorrects ? 2 : 1];
    WideSquare& scores = squares[warp::number()][0];
    WideSquare& overlaps = squares[warp::number()][Form::kCorrects ? 1 : 0];
    multiply(rows_of(p_.queries), rows_of(p_.keys), count, scores, overlaps);

    ChunkFactors& to = c_.factors[(example * p_.heads + head) * c_.chunks + chunk];
    float from_start = 1;
    float left = 1;
#pragma unroll
    for (int i = 0; i < kChunkLength; ++i) {
      const float factor = __shfl_sync(warp::kAllLanes, decay, i);
      (i <= j ? from_start : left) *= factor;
      to.to_results[i * kChunkLength + j] = i < j ? 0.0f : scores.at[i][j] * left;
      if constexpr (Form::kCorrects) {
        overlaps.at[i][j] *= left * __shfl_sync(warp::kAllLanes, rate, i);
      }
    }
    to.rates[j] = rate;
    to.from_start[j] = from_start;
    to.to_end[j] = left;
    if constexpr (Form::kCorrects) invert(overlaps, to);
  }

 private:
  using Element = typename Form::Element;

  /// Of the lower triangles. A sum's terms may come in any order, so each lane loads whole vectors.
  __forceinline__ void multiply(const Element* queries, const Element* keys, int count,
                                WideSquare& scores, WideSquare& overlaps) const {
    SquareSums score_sums = {}, overlap_sums = {};
#pragma unroll 4
    for (int start = 0; start < Form::kKeyWidth; start += 32) {
      const int column = start + 8 * warp::in_quad();
      uint4 q[4] = {}, k[4] = {};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int row = 8 * i + warp::quad();
        if (row >= count || column >= Form::kKeyWidth) continue;
        q[i] = *reinterpret_cast<const uint4*>(queries + row * p_.queries.stride + column);
        k[i] = *reinterpret_cast<const uint4*>(keys + row * p_.keys.stride + column);
      }
      add_products(score_sums, q, k);
      if constexpr (Form::kCorrects) add_products(overlap_sums, k, k);
    }
    spread(score_sums, scores);
    if constexpr (Form::kCorrects) spread(overlap_sums, overlaps);
    __syncwarp();
  }

  static __forceinline__ void add_products(SquareSums& sums, const uint4 (&a)[4],
                                           const uint4 (&b)[4]) {
#pragma unroll
    for (int m = 0; m < 2; ++m) {
      const uint4 upper = a[2 * m], lower = a[2 * m + 1];
#pragma unroll
      for (int n = 0; n < 2 * m + 2; ++n) {
        warp::mma<Element>(sums[m][n], {upper.x, lower.x, upper.y, lower.y}, b[n].x, b[n].y);
        warp::mma<Element>(sums[m][n], {upper.z, lower.z, upper.w, lower.w}, b[n].z, b[n].w);
      }
    }
  }

  /// Each lane solves for its column.
  static __forceinline__ void invert(const WideSquare& lower, ChunkFactors& to) {
    __syncwarp();
    float column[kChunkLength];
#pragma unroll
    for (int i = 0; i < kChunkLength; ++i) {
      column[i] = i == warp::lane() ? 1 : 0;
#pragma unroll
      for (int m = 0; m < i; ++m) column[i] = fmaf(-lower.at[i][m], column[m], column[i]);
      const Element rounded = column[i];
      to.to_updates[0][i * kChunkLength + warp::lane()] = rounded;
      to.to_updates[1][i * kChunkLength + warp::lane()] = column[i] - rounded;
    }
  }

  const ChunkParameters& c_;
  const RecurrenceParameters& p_;
};

}  // namespace mlx_like::cuda::recurrence

// The two ways in which a warp of strips.cuh multiplies its chunks of weights by x.
//
// A step is one chunk of each of two lines in each lane: 16 lines by 4 chunks in all. A unit has
// kSteps of them, and a `Half` is what a lane has of one of its lines. `count` says how many of the
// unit's chunks lie within k. The sums that a warp hands in lie by row and line.
#pragma once

#include "backend/cuda/kernels/fused/vectors.cuh"
#include "backend/cuda/kernels/projection/weights.cuh"

namespace mlx_like::cuda::projection {

/// The compiler knows that all lanes have the same, and keeps what follows from it only once.
__forceinline__ uint32_t uniform_warp() { return __shfl_sync(warp::kAllLanes, warp::number(), 0); }

/// What a team knows of x.
struct Inputs {
  const Words<4>* vectors;
  uint32_t rows, chunks;
};

/// Turns each weight into a half. The tensor cores' eight columns are rows of x.
template <class F, int kSteps>
class WeightSums {
  using Scale = typename F::Scale;

 public:
  static constexpr int kCount = lane_chunk(F::kBits, F::kGroupSize);

  struct Half {
    __forceinline__ void take(const auto& from, uint32_t count) {
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        const uint32_t chunk = 4 * step + warp::in_quad();
        auto& to = chunks[step];
        to = {};
        if (chunk >= count) continue;
        to.words = from.codes(step);
        if constexpr (!F::kIsDense) to.scale = from.template factor<Scale>(0, chunk);
        if constexpr (F::kIsAffine) to.bias = from.template factor<Scale>(1, chunk);
      }
    }

    typename F::template Chunk<kCount> chunks[kSteps];
  };

  static uint32_t rows_of(const Parameters& p) { return p.m; }

  template <bool kIsShared>
  __forceinline__ void start(const Inputs& x, float* partial) {
    rows_ = x.rows;
    row_ = x.vectors + (warp::quad() * x.chunks + warp::in_quad()) * kVectors;
    if constexpr (kIsShared) {
      row_ = kept_shared(row_);
    } else {
      keep(row_);
    }
    partial_ = kept_shared(partial + 2 * warp::in_quad() * kStripLines + warp::quad());
  }

  __forceinline__ void take_inputs(uint32_t unit, uint32_t count) {
    const Words<4>* const x = row_ + unit * (4 * kSteps * kVectors);
#pragma unroll
    for (int i = 0; i < kSteps * kVectors; ++i) {
      const int chunk = i / kVectors * 4;
      inputs_[i] = {};
      if (chunk + warp::in_quad() < count && warp::quad() < rows_)
        inputs_[i] = x[chunk * kVectors + i % kVectors];
    }
  }

  __forceinline__ void add(const Half (&w)[2]) {
#pragma unroll
    for (int i = 0; i < kSteps * kVectors; ++i) {
      const int step = i / kVectors;
      const auto& top = w[0].chunks[step];
      const auto& bottom = w[1].chunks[step];
#pragma unroll
      for (int half = 0; half < 4; half += 2) {
        const int at = i % kVectors * 4 + half;
        const uint32_t a[4] = {top.pair(at), bottom.pair(at), top.pair(at + 1),
                               bottom.pair(at + 1)};
        warp::mma<typename F::Type>(sums_, a, inputs_[i].at[half], inputs_[i].at[half + 1]);
      }
    }
  }

  __forceinline__ void hand_in(uint32_t slot) {
    float* const own = partial_ + slot * rows_ * kStripLines;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (2 * warp::in_quad() + i % 2 < rows_) own[i % 2 * kStripLines + i / 2 * 8] = sums_[i];
      sums_[i] = 0;
    }
  }

 private:
  static constexpr int kVectors = kCount / 8;

  uint32_t rows_;
  const Words<4>* row_;
  float* partial_;
  Words<4> inputs_[kSteps * kVectors];
  float sums_[4] = {};
};

/// Multiplies by the bare codes, and scales afterwards: Σ x (s q + b) = s Σ x q + b Σ x. That takes
/// less than half the instructions, and rounds no weight.
///
/// A unit's x is cut into segments, each within a group, and each of the tensor cores' eight
/// columns has one row of one segment, and zeros elsewhere. So the same registers serve all the
/// steps, and all the strips. A lane ends with two columns, which matter in only one step: they
/// cover its quarter of the unit, and it loads only the scales of that.
template <class F, int kSteps, int kRows>
class CodeSums {
  using T = typename F::Type;
  using Scale = typename F::Scale;

 public:
  static constexpr int kCount = lane_chunk(F::kBits, F::kGroupSize);
  /// Of a quarter.
  static constexpr int kGroups = kSteps * kCount > F::kGroupSize ? 2 : 1;
  using Factors =
      scalar::Choose<kGroups * sizeof(Scale) == 1, uint8_t, Word<kGroups * sizeof(Scale)>>;

  struct Half {
    /// Any codes will do past the end of k, since they meet zeros.
    __forceinline__ void take(const auto& from, uint32_t count) {
#pragma unroll
      for (int step = 0; step < kSteps; ++step) chunks[step].words = from.codes(step);
      const uint32_t quarter = kSteps * warp::in_quad();
      if (quarter >= count) return;
      scales = from.template factor<Factors>(0, quarter);
      if constexpr (F::kIsAffine) biases = from.template factor<Factors>(1, quarter);
    }

    typename F::template Chunk<kCount> chunks[kSteps];
    uint32_t scales = 0, biases = 0;
  };

  static uint32_t rows_of(const Parameters& /*p*/) { return kRows; }

  template <bool kIsShared>
  __forceinline__ void start(const Inputs& x, float* partial) {
    const uint32_t segment = warp::quad() / kRows;
    const uint32_t chunk = segment * kSegmentChunks / 4 * 4 + warp::in_quad();
    own_chunk_ = kept(chunk / kSegmentChunks == segment ? chunk : kNone);
    row_ = kept_shared(x.vectors + (warp::quad() % kRows * x.chunks + chunk) * kVectors);
    partial_ = kept_shared(partial + warp::in_quad() / 2 * kStripLines + warp::in_quad() % 2 * 8 +
                           warp::quad());
  }

  __forceinline__ void take_inputs(uint32_t unit, uint32_t count) {
    const Words<4>* const x = row_ + unit * (4 * kSteps * kVectors);
    Words<4> vectors[kVectors] = {};
    if (own_chunk_ < count) {
#pragma unroll
      for (int vector = 0; vector < kVectors; ++vector) vectors[vector] = x[vector];
    }
#pragma unroll
    for (int vector = 0; vector < kVectors; ++vector)
      inputs_[vector] = F::in_order_of_codes(vectors[vector]);
    if constexpr (F::kIsAffine) {
      constexpr uint32_t kOnes = both(kSame<T, float16_t> ? 0x3C00 : 0x3F80);
      float totals[2][4] = {};
#pragma unroll
      for (int at = 0; at < kCount / 2; at += 2)
        warp::mma<T>(totals[at / 2 % 2], {kOnes, kOnes, kOnes, kOnes}, input(at), input(at + 1));
      totals_[0] = totals[0][0] + totals[1][0];
      totals_[1] = totals[0][1] + totals[1][1];
    }
  }

  __forceinline__ void add(const Half (&w)[2]) {
    float own[4];
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const auto& top = w[0].chunks[step];
      const auto& bottom = w[1].chunks[step];
      float products[4] = {};
#pragma unroll
      for (int at = 0; at < kCount / 2; at += 2) {
        const uint32_t a[4] = {top.bare_pair(at), bottom.bare_pair(at), top.bare_pair(at + 1),
                               bottom.bare_pair(at + 1)};
        warp::mma<T>(products, a, input(at), input(at + 1));
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (step == 0 || kSteps * warp::in_quad() / 4 == step) own[i] = products[i];
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int line = i / 2;
      const int group = i % kGroups;
      float& sum = sums_[i % kRows * 2 + line];
      if constexpr (F::kBareOffset != 0) own[i] = fmaf(totals_[i % 2], -F::kBareOffset, own[i]);
      sum = fmaf(own[i], factor(w[line].scales, group), sum);
      if constexpr (F::kIsAffine)
        sum = fmaf(totals_[i % 2] * (1 / F::kBareFactor), factor(w[line].biases, group), sum);
    }
  }

  /// The lanes of a quad swap sums, until each has the whole of one.
  __forceinline__ void hand_in(uint32_t slot) {
    const auto swapped = [](float first, float second, int bit) {
      const bool keeps_second = (warp::in_quad() & bit) != 0;
      return (keeps_second ? second : first) +
             __shfl_xor_sync(warp::kAllLanes, keeps_second ? first : second, bit);
    };
    const float first = swapped(sums_[0], sums_[1], 1);
    const float last = kRows == 1 ? first : swapped(sums_[2 * kRows - 2], sums_[2 * kRows - 1], 1);
    const float total = swapped(first, last, 2) * F::kBareFactor;
    if (warp::in_quad() / 2 < kRows) partial_[slot * kRows * kStripLines] = total;
#pragma unroll
    for (float& sum : sums_) sum = 0;
  }

 private:
  static constexpr int kVectors = kCount / 8;
  static constexpr int kSegmentChunks = kSteps * kRows / 2;
  static constexpr uint32_t kNone = ~0U;
  static_assert(kSegmentChunks >= 1 && kSegmentChunks * kCount <= F::kGroupSize);

  static __forceinline__ float factor(uint32_t factors, int group) {
    if constexpr (kSame<T, bfloat16_t>) {
      const uint32_t pair = F::kIsAffine ? factors : F::factors_of(__byte_perm(factors, 0, 0x4140));
      return detail::float_from(group == 0 ? pair << 16 : pair & 0xFFFF0000);
    } else {
      return F::wide_factor_of(__builtin_bit_cast(Pack<Scale, 4 / sizeof(Scale)>, factors)[group]);
    }
  }

  uint32_t input(int pair) const { return inputs_[pair / 4].at[pair % 4]; }

  /// The chunk of a unit's x that the lane gives to the tensor cores, if any.
  uint32_t own_chunk_;
  const Words<4>* row_;
  float* partial_;
  Words<4> inputs_[kVectors];
  /// Of x, in the lane's two columns.
  float totals_[2];
  float sums_[2 * kRows] = {};
};

}  // namespace mlx_like::cuda::projection

// Multiplies the panels. Each block takes one tile after another, and each warp 16 of its rows.
//
// Tensor cores round their sums towards zero, so a long sum on them drifts. They therefore sum only
// one step, the smallest terms first, and the steps are added in ordinary float32.
#pragma once

#include "backend/cuda/kernels/split/splitting.cuh"

namespace mlx_like::cuda::split {

extern __shared__ __align__(128) uint4 stages[];

inline constexpr int kStageBytes = 2 * kPanelBytes;
/// A product on tensor cores takes 16 of k.
inline constexpr int kSlices = kStepDepth / 16;

using Sums = warp::Block<16, kLines>;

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

__forceinline__ uint32_t tile_count(const Parameters& p) {
  return p.batch * p.a.panel_count * p.b.panel_count;
}

/// Tiles are numbered down bands of rows, so that those under way together share their panels.
struct Place {
  static constexpr uint32_t kBand = 12;

  __forceinline__ Place(const Parameters& p, uint32_t tile) {
    const uint32_t in_matrix = tile % (p.a.panel_count * p.b.panel_count);
    const uint32_t top = in_matrix / (kBand * p.b.panel_count) * kBand;
    const uint32_t height = min(kBand, p.a.panel_count - top);
    const uint32_t in_band = in_matrix - top * p.b.panel_count;
    matrix = tile / (p.a.panel_count * p.b.panel_count);
    down = top + in_band % height;
    across = in_band / height;
  }

  uint32_t matrix, down, across;
};

/// The panels of the block's steps, through all its tiles.
class Feed {
 public:
  __forceinline__ explicit Feed(const Parameters& p) : p_(p) { start_tile(); }

  bool has_more() const { return tile_ < tile_count(p_); }

  __forceinline__ void advance() {
    a += kPanelBytes;
    b += kPanelBytes;
    if (--steps_left_ != 0) return;
    tile_ += gridDim.x;
    start_tile();
  }

  const char *a, *b;

 private:
  __forceinline__ void start_tile() {
    const Place place(p_, tile_);
    const auto first = [&](const Factor& factor, uint32_t panel) {
      if (factor.matrices > 1) panel += place.matrix * factor.panel_count;
      return factor.panels + uint64_t{panel} * p_.steps * kPanelBytes;
    };
    a = first(p_.a, place.down);
    b = first(p_.b, place.across);
    steps_left_ = p_.steps;
  }

  const Parameters& p_;
  uint32_t tile_ = blockIdx.x;
  uint32_t steps_left_;
};

/// The warp's part of a tile of the output.
class Output {
 public:
  __forceinline__ Output(const Parameters& p, const Place& place)
      : p_(p),
        matrix_(place.matrix),
        top_(place.down * kLines + Sums::first_row()),
        left_(place.across * kLines) {}

  __forceinline__ void finish(Sums& sums) const {
    bool are_finite = true;
    Sums::for_each([&](int i, int j) {
      sums(i, j) *= 1 / (kScale * kScale);
      are_finite &= is_finite(sums(i, j));
    });
    uint64_t spoilt = 0;
    if (!are_finite) {
      Sums::for_each([&](int i, int j) {
        if (is_finite(sums(i, j))) return;
        spoilt |= bit_of(i, j);
        sums(i, j) = 0;
      });
    }
    if (p_.addend != nullptr) {
      const float* const addend = p_.addend + matrix_ * p_.addend_matrix_stride;
      Sums::for_each([&](int i, int j) {
        if (has_row(i) && has_column(j))
          sums(i, j) += (addend + row(i) * p_.addend_row_stride + column(0))[offset(j)];
      });
    }
    store(sums);
#pragma unroll 1
    for (int first = 0; spoilt != 0; first += kMended, spoilt >>= 2 * kMended) {
      if (spoilt % bit_of(0, kMended) != 0) mend(first, spoilt);
    }
  }

 private:
  static constexpr int kMended = 8;

  static constexpr uint64_t bit_of(int i, int j) { return uint64_t{1} << (2 * j + i); }
  static bool is_finite(float x) { return fabsf(x) <= 0x1.FFFFFEp127F; }
  static constexpr int offset(int j) { return j / 2 * 8 + j % 2; }
  uint32_t row(int i) const { return top_ + Sums::row(i); }
  uint32_t column(int j) const { return left_ + Sums::column(j); }
  bool has_row(int i) const { return row(i) < p_.a.lines; }
  bool has_column(int j) const { return column(j) < p_.b.lines; }
  float* out(int i) const {
    return p_.out + matrix_ * p_.out_matrix_stride + row(i) * p_.out_row_stride;
  }

  /// An infinity has no parts, and large values overflow when they are scaled. Either makes a sum
  /// that is not finite. This computes those of some columns from the factors themselves.
  __forceinline__ void mend(int first, uint64_t spoilt) const {
    const float* a = p_.a.elements + matrix_ * p_.a.matrix_stride;
    const float* b =
        p_.b.elements + matrix_ * p_.b.matrix_stride + column(first) * p_.b.line_stride;
    float sums[Sums::kOwnRows][kMended] = {};
#pragma unroll 2
    for (uint32_t k = 0; k < p_.depth; ++k, a += p_.a.k_stride, b += p_.b.k_stride) {
      const auto of_row = [&](int i) { return has_row(i) ? a[row(i) * p_.a.line_stride] : 0.0F; };
      const float upper = of_row(0), lower = of_row(1);
#pragma unroll
      for (int j = 0; j < kMended; ++j) {
        const float right = has_column(first + j) ? b[offset(j) * p_.b.line_stride] : 0.0F;
        sums[0][j] = fmaf(upper, right, sums[0][j]);
        sums[1][j] = fmaf(lower, right, sums[1][j]);
      }
    }
#pragma unroll
    for (int n = 0; n < Sums::kOwnRows * kMended; ++n) {
      const int i = n % 2, j = n / 2;
      if ((spoilt & bit_of(i, j)) != 0 && has_row(i) && has_column(first + j))
        (out(i) + column(first))[offset(j)] += sums[i][j];
    }
  }

  __forceinline__ void store(const Sums& sums) const {
#pragma unroll
    for (int i = 0; i < Sums::kOwnRows; ++i) {
      if (!has_row(i)) continue;
      float* const to = out(i);
      if (p_.has_pairs != 0 && left_ + kLines <= p_.b.lines) {
        sums.store_row<kLines>(i, 1, to + left_);
        continue;
      }
#pragma unroll
      for (int j = 0; j < Sums::kOwnColumns; ++j) {
        if (has_column(j)) (to + column(0))[offset(j)] = sums(i, j);
      }
    }
  }

  const Parameters& p_;
  const uint32_t matrix_, top_, left_;
};

/// A pipeline brings the feed's panels into shared memory, and multiplies one step after another.
/// In this one all threads copy, and each warp multiplies alone.
template <int kStages>
class WarpPipeline {
 public:
  __forceinline__ explicit WarpPipeline(const Parameters& p) : feed_(p) {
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
        const int at = (round * kProductThreads + threadIdx.x) * kVectorBytes;
        copy_async<kVectorBytes>(to + at, feed_.a + at);
        copy_async<kVectorBytes>(to + kPanelBytes + at, feed_.b + at);
      }
      feed_.advance();
    }
    commit_copies();
  }

  Feed feed_;
  int stage_ = 0;
};

template <class Pipeline>
__forceinline__ void multiply_panels(const Parameters& p) {
  Pipeline pipeline(p);
#pragma unroll 1
  for (uint32_t tile = blockIdx.x; tile < tile_count(p); tile += gridDim.x) {
    Sums total{};
#pragma unroll 1
    for (uint32_t step = 0; step < p.steps; ++step) {
      Sums sums;
      pipeline.multiply_step(sums);
      Sums::for_each([&](int i, int j) { total(i, j) += sums(i, j); });
    }
    Output(p, Place(p, tile)).finish(total);
  }
  pipeline.finish();
}

}  // namespace mlx_like::cuda::split

// The tiles of the output: their order, and how their sums are stored.
//
// A Form says what is multiplied (matrices.cuh, convolution.cuh). Its `Cursor` goes through the
// panels of one tile, and its `Row` is one row of the output.
#pragma once

#include "backend/cuda/kernels/split/splitting.cuh"

namespace mlx_like::cuda::split {

using Sums = warp::Block<16, kLines>;

__forceinline__ uint32_t tile_count(const Tiling& tiling) {
  return tiling.matrices * tiling.down * tiling.across;
}

/// Tiles are numbered down bands of rows, so that those under way together share their panels.
struct Place {
  static constexpr uint32_t kBand = 12;

  __forceinline__ Place(const Tiling& tiling, uint32_t tile) {
    const uint32_t in_matrix = tile % (tiling.down * tiling.across);
    const uint32_t top = in_matrix / (kBand * tiling.across) * kBand;
    const uint32_t height = min(kBand, tiling.down - top);
    const uint32_t in_band = in_matrix - top * tiling.across;
    matrix = tile / (tiling.down * tiling.across);
    down = top + in_band % height;
    across = in_band / height;
  }

  uint32_t matrix, down, across;
};

/// The panels of the block's steps, through all its tiles.
template <class Form>
class Feed {
 public:
  __forceinline__ explicit Feed(const typename Form::Parameters& p) : p_(p) {
    cursor.start(p, Place(p.tiling, tile_));
  }

  bool has_more() const { return tile_ < tile_count(p_.tiling); }

  __forceinline__ void advance() {
    if (cursor.advance(p_)) return;
    tile_ += gridDim.x;
    cursor.start(p_, Place(p_.tiling, tile_));
  }

  typename Form::Cursor cursor;

 private:
  const typename Form::Parameters& p_;
  uint32_t tile_ = blockIdx.x;
};

/// A thread's part of a tile.
template <class Form>
class Output {
 public:
  __forceinline__ Output(const typename Form::Parameters& p, const Place& place)
      : p_(p),
        left_(place.across * kLines),
        rows_{{p, place.matrix, place.down * kLines + Sums::first_row() + Sums::row(0)},
              {p, place.matrix, place.down * kLines + Sums::first_row() + Sums::row(1)}} {}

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
#pragma unroll
    for (int i = 0; i < Sums::kOwnRows; ++i) {
      if (rows_[i].out != nullptr) store(sums, i);
    }
#pragma unroll 1
    for (int first = 0; spoilt != 0; first += kMended, spoilt >>= 2 * kMended) {
      if (spoilt % bit_of(0, kMended) != 0) mend(first, spoilt);
    }
  }

 private:
  static constexpr int kMended = 8;

  static constexpr uint64_t bit_of(int i, int j) { return uint64_t{1} << (2 * j + i); }
  static bool is_finite(float x) { return fabsf(x) <= 0x1.FFFFFEp127F; }
  /// From the thread's first column to its j-th.
  static constexpr int offset(int j) { return j / 2 * 8 + j % 2; }
  uint32_t column(int j) const { return left_ + Sums::column(j); }
  bool has_column(int j) const { return column(j) < p_.b.lines; }

  __forceinline__ void store(Sums& sums, int i) const {
    if (const float* const addend = rows_[i].addend) {
#pragma unroll
      for (int j = 0; j < Sums::kOwnColumns; ++j) {
        if (has_column(j)) sums(i, j) += (addend + column(0))[offset(j)];
      }
    }
    float* const to = rows_[i].out;
    if (reinterpret_cast<uint64_t>(to) % sizeof(float2) == 0 && left_ + kLines <= p_.b.lines)
      return sums.store_row<kLines>(i, 1, to + left_);
#pragma unroll
    for (int j = 0; j < Sums::kOwnColumns; ++j) {
      if (has_column(j)) (to + column(0))[offset(j)] = sums(i, j);
    }
  }

  /// An infinity has no parts, and large values overflow when they are scaled. Either makes a sum
  /// that is not finite. This computes those of some columns from the factors themselves.
  __forceinline__ void mend(int first, uint64_t spoilt) const {
    float sums[Sums::kOwnRows][kMended] = {};
    Form::for_each_line(
        p_, rows_, [&](const float* upper, const float* lower, int64_t stride, uint32_t matrix) {
          const float* b =
              p_.b.elements + matrix * p_.b.matrix_stride + column(first) * p_.b.line_stride;
#pragma unroll 2
          for (uint32_t k = 0; k < p_.b.depth; ++k, b += p_.b.k_stride) {
#pragma unroll
            for (int j = 0; j < kMended; ++j) {
              const float right = has_column(first + j) ? b[offset(j) * p_.b.line_stride] : 0.0F;
              if (upper != nullptr) sums[0][j] = fmaf(upper[k * stride], right, sums[0][j]);
              if (lower != nullptr) sums[1][j] = fmaf(lower[k * stride], right, sums[1][j]);
            }
          }
        });
#pragma unroll
    for (int n = 0; n < Sums::kOwnRows * kMended; ++n) {
      const int i = n % 2, j = n / 2;
      if ((spoilt & bit_of(i, j)) != 0 && rows_[i].out != nullptr && has_column(first + j))
        (rows_[i].out + column(first))[offset(j)] += sums[i][j];
    }
  }

  const typename Form::Parameters& p_;
  const uint32_t left_;
  const typename Form::Row rows_[Sums::kOwnRows];
};

}  // namespace mlx_like::cuda::split

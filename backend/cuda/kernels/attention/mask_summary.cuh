// Makes a MaskSummary. A block takes a row of cells, and each of its warps a cell at a time.
//
// A query that sees no key weighs the hidden ones, so all the cells of its row count as seen.
#pragma once

#include "backend/cuda/kernels/attention/scores.cuh"
#include "backend/cuda/kernels/attention/tile_parameters.h"

namespace mlx_like::cuda::attention {

template <class Mask>
class MaskCells {
 public:
  __forceinline__ explicit MaskCells(const MaskSummaryParameters& all)
      : p_(all.attention),
        summary_(all.summary),
        sequence_(blockIdx.x / summary_.down),
        first_row_(blockIdx.x % summary_.down * kRows),
        last_row_(min(kRows, summary_.rows - first_row_) - 1),
        rows_(
            p_.mask.at<Mask>(sequence_ / summary_.heads, sequence_ % summary_.heads, first_row_)) {}

  __forceinline__ void summarise() {
    uint8_t* const cells = summary_.cells + int64_t{blockIdx.x} * summary_.across;
    const int warps = blockDim.x / kWarpSize;
    // Each lane looks at one element of a cell, so that a bias need not be read twice.
    for (int first = warp::number(); first < summary_.across; first += warps * kWarpSize) {
      const int own_key = (first + warp::lane() * warps) * kKeys;
      const uint32_t biased = __ballot_sync(warp::kAllLanes, is_bias(bias_of(*at(kRows, own_key))));
#pragma unroll 1
      for (int i = 0, cell = first; i < kWarpSize && cell < summary_.across; ++i, cell += warps) {
        const bool is_known = (biased >> i) % 2 != 0 && all_see_by_first_key(cell);
        const uint32_t flags = is_known ? MaskSummary::kAllFlags : read(cell);
        if (warp::lane() == 0) cells[cell] = flags;
      }
    }
    if (all_see_in_block()) return;
    for (int cell = threadIdx.x; cell < summary_.across; cell += blockDim.x) {
      cells[cell] |= kAdds ? MaskSummary::kAllFlags : MaskSummary::kSeen;
    }
  }

 private:
  static constexpr bool kAdds = !scalar::kSame<Mask, bool>;
  static constexpr int kRows = MaskSummary::kCellRows;
  static constexpr int kKeys = MaskSummary::kCellKeys;
  static constexpr int kWords = kKeys / MaskSummary::kWordKeys;
  static_assert(kRows == kWarpSize && kKeys == 2 * kWarpSize);

  static float bias_of(Mask value) {
    return kAdds ? static_cast<float>(value) : value ? 0 : kLowest;
  }
  static bool hides(float bias) { return bias <= kHidingBias; }
  static bool shows(float bias) { return bias > kShowingBias; }
  static bool is_bias(float bias) { return kAdds && bias != 0 && !hides(bias); }

  /// Beyond the mask's ends, its last row and its last key repeat.
  const Mask* at(int row, int key) const {
    return rows_ + min(row, last_row_) * p_.mask.stride +
           min(key, p_.key_count - 1) * p_.mask_key_stride;
  }

  __forceinline__ bool all_see_by_first_key(int cell) {
    if (!sees_) sees_ = shows(bias_of(*at(warp::lane(), cell * kKeys)));
    return __all_sync(warp::kAllLanes, sees_);
  }

  /// Writes the cell's words, and returns its flags.
  __forceinline__ uint32_t read(int cell) {
    // Unless the compiler takes this for a new value, it keeps all the rows' offsets in registers.
    const int last_row = __shfl_sync(warp::kAllLanes, last_row_, 0);
    float biases[kRows][2];
#pragma unroll
    for (int i = 0; i < 2 * kRows; ++i) {
      const Mask* const column = at(0, cell * kKeys + i % 2 * kWarpSize + warp::lane());
      biases[i / 2][i % 2] = bias_of(column[min(i / 2, last_row) * p_.mask.stride]);
    }
    uint64_t seen = 0;
    uint32_t showing_rows = 0;
    bool has_bias = false;
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const float low = biases[row][0], high = biases[row][1];
      const uint64_t bits = __ballot_sync(warp::kAllLanes, !hides(low)) |
                            uint64_t{__ballot_sync(warp::kAllLanes, !hides(high))} << kWarpSize;
      if (row == warp::lane()) seen = bits;
      if (shows(low) || shows(high)) showing_rows |= 1U << row;
      has_bias |= is_bias(low) || is_bias(high);
    }
    sees_ |= kAdds ? (__reduce_or_sync(warp::kAllLanes, showing_rows) >> warp::lane()) % 2 != 0
                   : seen != 0;
    if (warp::lane() <= last_row_) {
      const int64_t first_word = (int64_t{sequence_} * summary_.across + cell) * kWords;
#pragma unroll
      for (int word = 0; word < kWords; ++word) {
        summary_.words[(first_word + word) * summary_.rows + first_row_ + warp::lane()] =
            seen >> word * MaskSummary::kWordKeys;
      }
    }
    return __reduce_or_sync(warp::kAllLanes, (seen != 0 ? MaskSummary::kSeen : 0) |
                                                 (~seen != 0 ? MaskSummary::kCut : 0) |
                                                 (has_bias ? MaskSummary::kBiased : 0));
  }

  __forceinline__ bool all_see_in_block() const {
    __shared__ uint32_t of_warps[MaskSummary::kMostWarps];
    of_warps[warp::number()] = __ballot_sync(warp::kAllLanes, sees_);
    __syncthreads();
    const uint32_t own = warp::lane() < blockDim.x / kWarpSize ? of_warps[warp::lane()] : 0;
    return ~__reduce_or_sync(warp::kAllLanes, own) == 0;
  }

  const AttentionParameters& p_;
  const MaskSummary& summary_;
  const int sequence_, first_row_, last_row_;
  const Mask* const rows_;
  /// Whether the lane's row sees a key in the warp's cells so far.
  bool sees_ = false;
};

/// The sequence of the summary that serves this head of this example.
__forceinline__ int64_t sequence_of(const MaskSummary& mask, int example, int head) {
  return min(example, mask.examples - 1) * mask.heads + min(head, mask.heads - 1);
}

/// How many cells a tile can touch along an axis, if it starts at a multiple of its extent.
constexpr int cells_under(int extent, int cell) {
  return extent % cell == 0 ? extent / cell : cell % extent == 0 ? 1 : extent / cell + 2;
}

/// The flags of all the cells that a tile touches.
template <int kQueries, int kKeys>
__forceinline__ uint32_t flags_of(const MaskSummary& mask, int example, int head, int first_query,
                                  int first_key) {
  constexpr int kRows = MaskSummary::kCellRows;
  constexpr int kColumns = MaskSummary::kCellKeys;
  const uint8_t* const cells =
      mask.cells + sequence_of(mask, example, head) * mask.down * mask.across;
  const int bottom = min((first_query + kQueries - 1) / kRows, mask.down - 1);
  const int right = min((first_key + kKeys - 1) / kColumns, mask.across - 1);
  uint32_t flags = 0;
#pragma unroll
  for (int i = 0; i < cells_under(kQueries, kRows); ++i) {
    const uint8_t* const row = cells + int64_t{min(first_query / kRows + i, bottom)} * mask.across;
#pragma unroll
    for (int j = 0; j < cells_under(kKeys, kColumns); ++j) {
      flags |= row[min(first_key / kColumns + j, right)];
    }
  }
  return flags;
}

}  // namespace mlx_like::cuda::attention

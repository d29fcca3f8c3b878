// Rows of keys and values, dense or packed, on their way from global memory to a lane's registers.
// F is a projection::Format. A team of kSlices warps splits a wide row, kSliceWidth features each.
#pragma once

#include "backend/cuda/kernels/attention/parameters.h"
#include "backend/cuda/kernels/common/order.cuh"
#include "backend/cuda/kernels/projection/weights.cuh"

namespace mlx_like::cuda::attention {

/// The keys or the values of one key head.
template <class F>
class Lines {
  using T = typename F::Type;
  using Word = scalar::Choose<F::kIsDense, T, uint32_t>;

 public:
  Lines(const HeadRows& rows, const GroupRows& groups, int example, int head)
      : rows_(rows),
        groups_(groups),
        words_(rows.at<Word>(example, head, 0)),
        scales_(groups.scales.at<T>(example, head, 0)),
        biases_(groups.biases.at<T>(example, head, 0)) {}

  __forceinline__ typename F::Line at(uint32_t key) const {
    typename F::Line line;
    line.codes = reinterpret_cast<const char*>(words_ + key * rows_.stride);
    if constexpr (!F::kIsDense) {
      line.scales = scales_ + key * groups_.scales.stride;
      line.biases = biases_ + key * groups_.biases.stride;
    }
    return line;
  }

  /// In bytes, from one line's codes to the next's.
  int64_t pitch() const { return rows_.stride * sizeof(Word); }

 private:
  const HeadRows& rows_;
  const GroupRows& groups_;
  const Word* words_;
  const T* scales_;
  const T* biases_;
};

/// This warp's features of a row.
template <int kWidth, int kSlices>
struct Slice {
  static constexpr int kRowWidth = kWidth;
  static constexpr int kSpan = kSlices == 1 ? kWidth : kSliceWidth;

  static int number() { return warp::number() % kSlices; }
  static int start() { return number() * kSpan; }
  /// For one that is counted from the start.
  static bool has(int feature) {
    return feature < kSpan && (kSpan * kSlices == kWidth || start() + feature < kWidth);
  }
};

/// In a Stage.
struct Place {
  int row, byte;
};

/// A warp's slice of 16 rows, in shared memory. Neighbouring lanes copy neighbouring vectors, since
/// memory is at its fastest only for whole lines.
template <class F, class Own>
class Stage {
  static constexpr int kAcross = stage_pitch(Own::kSpan * F::kBits / 128);
  static constexpr int kDown = kWarpSize / kAcross;
  static constexpr bool kIsSwizzled = kAcross >= 8 && F::kBits % 4 == 0;

 public:
  /// In vectors.
  static constexpr int kSize = 16 * kAcross;

  explicit Stage(float4* memory) : memory_(reinterpret_cast<char*>(memory)) {}

  /// The rows from `count` on become zeros.
  __forceinline__ void start_copy(const Lines<F>& lines, int first, int count) const {
    for_each_vector(lines, first, [&](int i, const char* from) {
      copy_async_from_line(at({own_row(), 16 * own_vector()}, {i, 0}), from,
                           i < count - own_row() ? 16 : 0);
    });
  }

  static __forceinline__ void prefetch(const Lines<F>& lines, int first, int count) {
    for_each_vector(lines, first, [&](int i, const char* from) {
      if (i < count - own_row()) cuda::prefetch(from);
    });
  }

  /// The sum of a lane's place and a constant one, which takes few registers this way. If rows are
  /// swizzled, so that eight in turn start in different banks, the two have no bit in common.
  __forceinline__ char* at(Place own, Place further) const {
    const auto offset_of = [](Place place) {
      return 16 * kAcross * place.row + (place.byte ^ (kIsSwizzled ? (place.row & 7) * 16 : 0));
    };
    const int in_line = kIsSwizzled ? offset_of(further) % 128 : 0;
    return memory_ + (offset_of(own) ^ in_line) + (offset_of(further) - in_line);
  }

 private:
  static int own_row() { return threadIdx.x % kWarpSize / kAcross; }
  static int own_vector() { return threadIdx.x % kAcross; }

  /// Calls `visit(i, address)` for this lane's vector of the rows `own_row() + i`.
  template <class Visit>
  static __forceinline__ void for_each_vector(const Lines<F>& lines, int first,
                                              const Visit& visit) {
    if (!Own::has(own_vector() * 128 / F::kBits) || own_row() >= 16) return;
    const char* from =
        lines.at(first + own_row()).codes + Own::start() / 8 * F::kBits + 16 * own_vector();
#pragma unroll
    for (int i = 0; i < 16; i += kDown, from += kDown * lines.pitch()) visit(i, from);
  }

  char* memory_;
};

/// The features that a lane takes at once: up to so many bytes with one scale, but so few that all
/// the lanes get some.
template <class F, class Own>
constexpr int run_for(int lanes, int bytes) {
  const int least = F::kIsDense ? 128 / F::kBits : projection::least_chunk(F::kBits);
  int run = 32;
  while (run > least &&
         (run * F::kBits > 8 * bytes || run * lanes > Own::kSpan || Own::kRowWidth % run != 0)) {
    run /= 2;
  }
  return run;
}

/// Of a Slice that kLanes lanes share, every kLanes-th run from the `lane`-th. Those past its end
/// are zeros. The lane numbers its own features from 0 to kSize.
template <class F, class Own, int kLanes, int kRun = run_for<F, Own>(kLanes, 16)>
class Share {
  using T = typename F::Type;
  using Run = typename F::template Chunk<kRun>;
  static constexpr int kRuns = (Own::kSpan / kRun + kLanes - 1) / kLanes;

 public:
  static constexpr int kSize = kRuns * kRun;
  /// The same features of a dense row.
  using Dense = Share<projection::Dense<T>, Own, kLanes, kRun>;

  static bool has(int i, int lane) { return Own::has(in_slice(i, lane)); }
  static int column(int i, int lane) { return Own::start() + in_slice(i, lane); }

  /// Straight from global memory.
  __forceinline__ void load(const typename F::Line& line, int lane) {
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      runs_[i] = {};
      if (has(i * kRun, lane)) runs_[i].load(line, Own::start() / kRun + lane, i * kLanes);
    }
  }

  static __forceinline__ void prefetch(const typename F::Line& line, int lane) {
#pragma unroll
    for (int i = 0; i < kSize; i += kRun) {
      if (has(i, lane)) cuda::prefetch(line.codes + column(i, lane) * F::kBits / 8);
    }
  }

  /// Or else in three steps: the scales and biases are loaded while the row before is in use, and
  /// take the place of its own. Then the codes are read from a stage.
  __forceinline__ void load_groups(const typename F::Line& line, int lane) {
    if constexpr (!F::kIsDense) {
#pragma unroll
      for (int i = 0; i < kRuns; ++i) {
        next_scales_[i] = next_biases_[i] = {};
        if (!has(i * kRun, lane)) continue;
        const uint32_t group = static_cast<uint32_t>(column(i * kRun, lane)) / F::kGroupSize;
        next_scales_[i] = line.scales[group];
        next_biases_[i] = line.biases[group];
      }
    }
  }

  __forceinline__ void use_groups() {
    if constexpr (!F::kIsDense) {
#pragma unroll
      for (int i = 0; i < kRuns; ++i) {
        runs_[i].scale = next_scales_[i];
        runs_[i].bias = next_biases_[i];
      }
    }
  }

  __forceinline__ void read(const Stage<F, Own>& stage, int row, int further_rows, int lane) {
    constexpr int kBytes = alignof(projection::Words<Run::kWords>);
    using Piece = projection::Words<kBytes / 4>;
    const Place own{row, 4 * Run::kWords * lane};
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      runs_[i].words = {};
      if (!has(i * kRun, lane)) continue;
#pragma unroll
      for (int word = 0; word < Run::kWords; word += kBytes / 4) {
        const Place further{further_rows, 4 * (i * kLanes * Run::kWords + word)};
        const Piece piece = *reinterpret_cast<const Piece*>(stage.at(own, further));
#pragma unroll
        for (int j = 0; j < kBytes / 4; ++j) runs_[i].words.at[word + j] = piece.at[j];
      }
    }
  }

  __forceinline__ float value(int i) const { return runs_[i / kRun].value(i % kRun); }

  /// Features 2i and 2i + 1, of halves.
  __forceinline__ uint32_t pair(int i) const {
    using projection::both, projection::multiply_add, projection::twice;
    const Run& run = runs_[2 * i / kRun];
    i %= kRun / 2;
    if constexpr (F::kBits == 8 && scalar::kSame<T, bfloat16_t>) {
      // The same in half the instructions: as a bfloat16, a byte is its code times 2^-133.
      constexpr uint32_t k2To127 = both(0x7F00), k64 = both(0x4280);
      const uint32_t codes = __byte_perm(run.words.at[i / 2], 0, i % 2 == 0 ? 0x4140 : 0x4342);
      return multiply_add<T>(multiply_add<T>(codes, k2To127, 0),
                             multiply_add<T>(twice(run.scale.bits), k64, 0), twice(run.bias.bits));
    } else {
      return run.pair(i);
    }
  }

 private:
  static int in_slice(int i, int lane) { return (i / kRun * kLanes + lane) * kRun + i % kRun; }

  Run runs_[kRuns];
  T next_scales_[kRuns], next_biases_[kRuns];
};

}  // namespace mlx_like::cuda::attention

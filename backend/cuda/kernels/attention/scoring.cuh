// How a warp's products of one step become scores, and those weights.
#pragma once

#include "backend/cuda/kernels/attention/places.cuh"

namespace mlx_like::cuda::attention {

/// Scores stay unscaled unless a mask has changed them. If there is none, peaks are exponents of 2,
/// which makes a weight two instructions. Otherwise they are as the definition has them.
template <class Form>
class Scoring {
 public:
  static constexpr bool kIsPlain = !kHasMask<Form>;
  static constexpr float kPeaksPerLogit = kIsPlain ? kLog2E : 1;

  __forceinline__ Scoring(const TileParameters& all, const Place& place, const Step& step)
      : p_(all.attention),
        summary_(all.mask),
        example_(place.example),
        head_(kKeysDown ? step.head : place.head),
        first_query_(kKeysDown ? step.first : place.first + Block::first_row()),
        first_key_(kKeysDown ? place.first + Block::first_row() : step.first),
        flags_(kIsPlain ? MaskSummary::kSeen : step.flags),
        factor_(flags_ == MaskSummary::kSeen ? p_.scale * kPeaksPerLogit : 1) {}

  float peak_of(float score) const { return score * factor_for(score * factor_); }
  float weight(float score, float peak) const {
    if (!kIsPlain) return exp_of_difference(score * factor_, peak);
    return power_of_two(fmaf(score, factor_for(peak), -peak));
  }
  /// What the gradients get of a query's peak and total. A vast peak stays as it is, exactly.
  static float log_total(float peak, float total) {
    return is_vast(peak) ? peak : fmaf(peak, 1 / kPeaksPerLogit, __logf(total));
  }
  static float peak_from(float log_total) {
    return is_vast(log_total) ? log_total : log_total * kPeaksPerLogit;
  }
  static float ratio(float peak, float greater_peak) {
    return kIsPlain ? power_of_two(peak - greater_peak) : exp_of_difference(peak, greater_peak);
  }

  /// Turns products into scores.
  __forceinline__ void apply(Scores<Form>& scores) const {
    if constexpr (kHasMask<Form>) {
      if (kMayReadMask && (flags_ & MaskSummary::kBiased) != 0) {
        if constexpr (scalar::kSame<Mask, bool>) {
          hide_by_bytes(scores);
        } else {
          read_mask(scores);
        }
      } else if (flags_ != MaskSummary::kSeen) {
        hide_by_words(scores);
      }
    }
    const bool is_in_reach = kHasMask<Form> || (first_key_ >= last_query() + p_.first_seen &&
                                                last_key() <= first_query_ + p_.last_seen);
    // Rows past the end are never stored, so only the columns need cutting off.
    if (!is_in_reach || columns() < Form::kStep) hide_beyond_reach(scores);
  }

 private:
  using Block = Scores<Form>;
  using Mask = typename Form::Mask;
  /// Otherwise the rows are queries.
  static constexpr bool kKeysDown = kOwnsKeys<Form>;

  static constexpr bool kMayReadMask =
      !scalar::kSame<Mask, bool> || Form::kPass == TilePass::result;

  static bool is_vast(float peak) { return kIsPlain && fabsf(peak) >= 0x1p26F; }
  /// A vast peak's rounding would be an exponent beyond the weights' range. The next power of two
  /// rounds nothing, and a score's last place there outweighs the change of scale.
  float factor_for(float peak) const {
    const float exact = __uint_as_float((__float_as_uint(factor_) + 0x7FFFFF) & 0x7F800000);
    return is_vast(peak) ? exact : factor_;
  }

  int query(int i, int j) const {
    return first_query_ + (kKeysDown ? Block::column(j) : Block::row(i));
  }
  int key(int i, int j) const {
    return first_key_ + (kKeysDown ? Block::row(i) : Block::column(j));
  }
  int last_query() const { return first_query_ + (kKeysDown ? Form::kStep - 1 : Block::kSpan); }
  int last_key() const { return first_key_ + (kKeysDown ? Block::kSpan : Form::kStep - 1); }
  /// From the step's first to the end of the sequence.
  int columns() const { return kKeysDown ? p_.length - first_query_ : p_.key_count - first_key_; }

  __forceinline__ void read_mask(Block& scores) const {
    const Mask* const mask = p_.mask.at<Mask>(example_, head_, 0);
    const auto row = [&](int i, int j) {
      return mask + min(query(i, j), p_.length - 1) * p_.mask.stride;
    };
    struct alignas(2 * sizeof(Mask)) Pair {
      Mask elements[2];
    };
    if (!kKeysDown && p_.mask_key_stride == 1 && last_key() < p_.key_count &&
        p_.mask.stride % 2 == 0 && reinterpret_cast<uint64_t>(mask) % sizeof(Pair) == 0) {
      Block::for_each([&](int i, int j) {
        if (j % 2 != 0) return;
        const Pair pair = *reinterpret_cast<const Pair*>(row(i, 0) + key(0, 0) + 4 * j);
        scores(i, j) = score_of(scores(i, j), p_.scale, pair.elements[0]);
        scores(i, j + 1) = score_of(scores(i, j + 1), p_.scale, pair.elements[1]);
      });
      return;
    }
    Block::for_each([&](int i, int j) {
      const int64_t column = min(key(i, j), p_.key_count - 1) * p_.mask_key_stride;
      scores(i, j) = score_of(scores(i, j), p_.scale, row(i, j)[column]);
    });
  }

  /// For a mask with no summary, whose keys are adjacent. Each lane of a quad turns 32 bytes of its
  /// row into bits, since single bytes take many loads.
  __forceinline__ void hide_by_bytes(Block& scores) const {
    static_assert(Form::kStep <= 4 * 32);
    uint32_t own[Block::kOwnRows] = {};
#pragma unroll
    for (int i = 0; i < Block::kOwnRows; ++i) {
      const uint8_t* const row =
          p_.mask.at<uint8_t>(example_, head_, min(query(i, 0), p_.length - 1));
      const int skipped = reinterpret_cast<uint64_t>(row) % 4;
      const auto word = [&](int n) {
        const int last = (skipped + p_.key_count - 1) / 4;
        const int number = min(first_key_ / 4 + 8 * warp::in_quad() + n, last);
        return reinterpret_cast<const uint32_t*>(row - skipped)[number];
      };
#pragma unroll
      for (int n = 0; n < 8; ++n) {
        const uint32_t bytes = __vsetne4(__funnelshift_r(word(n), word(n + 1), 8 * skipped), 0);
        // The product gathers each byte's lowest bit in its own highest four.
        own[i] |= bytes * 0x10204080 >> 28 << 4 * n;
      }
    }
    Block::for_each([&](int i, int j) {
      const uint32_t bits = __shfl_sync(warp::kAllLanes, own[i], j / 8, 4) >> Block::column(0);
      scores(i, j) = score_of(scores(i, j), p_.scale, (bits & 1U << (j / 2 % 4 * 8 + j % 2)) != 0);
    });
  }

  __forceinline__ void hide_by_words(Block& scores) const {
    constexpr int kKeys = MaskSummary::kWordKeys;
    const int count = summary_.across * (MaskSummary::kCellKeys / kKeys);
    const uint16_t* const words =
        summary_.words + sequence_of(summary_, example_, head_) * count * summary_.rows;
    Block::for_each([&](int i, int j) {
      // A lane has two rows of 16 that are 64 from the next, and four columns of every 16.
      const int64_t word = min(first_key_ / kKeys + (kKeysDown ? i / 2 * 4 : j / 4), count - 1);
      const uint32_t bits = words[word * summary_.rows + min(query(i, j), summary_.rows - 1)] >>
                            (kKeysDown ? Block::row(0) : Block::column(0));
      const int bit = kKeysDown ? i % 2 * 8 : j / 2 % 2 * 8 + j % 2;
      scores(i, j) = score_of(scores(i, j), p_.scale, (bits & 1U << bit) != 0);
    });
  }

  __forceinline__ void hide_beyond_reach(Block& scores) const {
    Block::for_each([&](int i, int j) {
      const int level = kKeysDown ? key(i, 0) - first_query_ : query(i, 0) - first_key_;
      const int first = level + (kKeysDown ? -p_.last_seen : p_.first_seen);
      const int last = min(level + (kKeysDown ? -p_.first_seen : p_.last_seen), columns() - 1);
      const int own = Block::column(j) - Block::column(0);
      if (own < first - Block::column(0) || own > last - Block::column(0)) {
        scores(i, j) = kMinusInfinity;
      }
    });
  }

  const AttentionParameters& p_;
  const MaskSummary& summary_;
  const int example_, head_, first_query_, first_key_;
  const uint32_t flags_;
  const float factor_;
};

}  // namespace mlx_like::cuda::attention

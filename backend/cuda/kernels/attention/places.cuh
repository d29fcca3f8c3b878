// How the kernels that attend by tiles share out their work. A block owns a tile of queries or
// keys, of which each warp has Form::kRows, and sweeps the others, Form::kStep at a time.
//
// Beyond what scores.cuh says, their Form has the type Products, such as warp::Alone, and the
// constants kPass, kStages and kValuePart of TileForm in routines/attention/tiling.h.
#pragma once

#include "backend/cuda/kernels/attention/mask_summary.cuh"

namespace mlx_like::cuda::attention {

template <class Form>
inline constexpr bool kOwnsKeys = Form::kPass == TilePass::key_gradients;
template <class Form>
inline constexpr int kOwnCount = Form::kWarps* Form::kRows;
template <class Form>
using Scores = warp::Block<Form::kRows, Form::kStep>;

/// A tile's first element. The parts of split rows follow one another as further examples.
struct Corner {
  int column, position, head, example;
};

/// Where a block's own tile lies.
struct Place {
  /// Tiles are taken in the order of their numbers: a few sequences at a time, whose operands then
  /// share the cache, and of those first the tiles that have the most to sweep under a causal mask.
  template <class Form>
  static __forceinline__ Place of(const TileParameters& all, int tile) {
    // Values too wide for one block are two halves, which may overlap.
    constexpr int kParts = Form::kValuePart < Form::kValueWidth ? 2 : 1;
    const AttentionParameters& p = all.attention;
    const int heads = kOwnsKeys<Form> ? p.key_heads : p.heads;
    const int along = ((kOwnsKeys<Form> ? p.key_count : p.length) - 1) / kOwnCount<Form> + 1;
    const int first = tile / kParts / along / all.sequences_at_a_time * all.sequences_at_a_time;
    const int count = min(all.sequences_at_a_time, p.batch * heads - first);
    const int within = tile / kParts - first * along;
    const int sequence = first + within % count;
    const int number = kOwnsKeys<Form> ? within / count : along - 1 - within / count;
    return {sequence / heads, sequence % heads, number * kOwnCount<Form>,
            tile % kParts * (Form::kValueWidth - Form::kValuePart)};
  }

  Corner corner() const { return {0, first, head, example}; }

  int example, head, first, value_column;
};

/// A tile that is swept.
struct Step {
  Corner of_features(const Place& place) const { return {0, first, head, place.example}; }
  Corner of_values(const Place& place) const {
    return {place.value_column, first, head, place.example};
  }

  int head, first;
  /// Those of MaskSummary.
  uint32_t flags;
  bool is_last;
};

/// The steps for one place, without those that are hidden from all of it. There is at least one.
/// All the lanes of a warp go through them together.
template <class Form>
class Sweep {
 public:
  __forceinline__ Sweep(const TileParameters& all, const Place& place) : all_(all), place_(place) {
    const AttentionParameters& p = all.attention;
    const int group = p.heads / p.key_heads;
    const int count = kOwnsKeys<Form> ? p.length : p.key_count;
    const int first = place.first + (kOwnsKeys<Form> ? -p.last_seen : p.first_seen);
    const int last =
        place.first + kOwnCount<Form> - 1 + (kOwnsKeys<Form> ? -p.first_seen : p.last_seen);
    first_ = min(max(first, 0), count - 1) / kStep * kStep;
    of_head_ = (max(min(last, count - 1), first_) - first_) / kStep + 1;
    first_head_ = kOwnsKeys<Form> ? place.head * group : place.head / group;
    end_ = kOwnsKeys<Form> ? of_head_ * group : of_head_;
    if constexpr (kHasMask<Form>) {
      skip_hidden();
      if (next_ < end_) return;
      next_ = 0;
      next_flags_ = MaskSummary::kCut;
    }
  }

  __forceinline__ Step take() {
    Step step = step_of(next_++);
    step.flags = next_flags_;
    if constexpr (kHasMask<Form>) skip_hidden();
    step.is_last = next_ >= end_;
    return step;
  }

 private:
  static constexpr int kStep = Form::kStep;

  __forceinline__ Step step_of(int number) const {
    const int member = kOwnsKeys<Form> ? number / of_head_ : 0;
    return {first_head_ + member, first_ + (number - member * of_head_) * kStep};
  }

  /// Each lane looks at one of 32 steps.
  __forceinline__ void skip_hidden() {
    while (next_ < end_) {
      const int in_window = next_ % kWarpSize;
      if (in_window == 0) own_flags_ = look_at(next_ + warp::lane());
      const uint32_t seen =
          __ballot_sync(warp::kAllLanes, own_flags_ & MaskSummary::kSeen) >> in_window;
      next_ += seen == 0 ? kWarpSize - in_window : __ffs(seen) - 1;
      if (seen == 0) continue;
      next_flags_ = __shfl_sync(warp::kAllLanes, own_flags_, next_ % kWarpSize);
      return;
    }
  }

  __forceinline__ uint32_t look_at(int number) const {
    if (number >= end_) return 0;
    if (all_.mask.cells == nullptr) return MaskSummary::kAllFlags;
    const Step step = step_of(number);
    if constexpr (kOwnsKeys<Form>) {
      return flags_of<kStep, kOwnCount<Form>>(all_.mask, place_.example, step.head, step.first,
                                              place_.first);
    } else {
      return flags_of<kOwnCount<Form>, kStep>(all_.mask, place_.example, place_.head, place_.first,
                                              step.first);
    }
  }

  const TileParameters& all_;
  const Place place_;
  /// Steps are numbered through all the heads that share a key head.
  int first_head_, first_, of_head_, end_;
  int next_ = 0;
  uint32_t next_flags_ = 0, own_flags_ = 0;
};

}  // namespace mlx_like::cuda::attention

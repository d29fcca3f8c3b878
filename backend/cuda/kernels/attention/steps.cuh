// Which keys a warp takes while it decodes, Form::kStep at a time. It starts with the newest, which
// a mask is the least likely to hide.
#pragma once

#include "backend/cuda/kernels/attention/decode_rows.cuh"

namespace mlx_like::cuda::attention {

/// Steps that are `stride` keys apart.
struct Steps {
  /// Those of one of `teams` that take turns.
  template <class Form>
  Steps(const DecodeRows<Form>& rows, int team, int teams)
      : begin(max(rows.query(0) + rows.p.first_seen, 0)),
        stride(teams * Form::kStep),
        first(begin + ((rows.p.key_count - 1 - begin) / Form::kStep - team) * Form::kStep) {}

  bool exist() const { return first >= begin; }
  /// The first key of the current one.
  int key() const { return first; }
  void advance(int count = 1) { first -= count * stride; }

  int begin, stride, first;
};

/// Of the next 32 steps, the first, which is loaded while the mask is read, and those that the mask
/// does not hide from all of a block's rows. A query that sees no key at all weighs the hidden
/// ones, so none is left out unless each row is known to see one. The warp's lanes all make the
/// same object.
template <class Form>
class ShownSteps {
  static constexpr int kStep = Form::kStep;
  /// The loads that a lane has under way.
  static constexpr int kLoads = 16;

 public:
  static constexpr int kMaxCount = kWarpSize;

  __forceinline__ ShownSteps(const DecodeRows<Form>& rows, const Steps& steps) : steps_(steps) {
    const AttentionParameters& p = rows.p;
    left_ =
        __ballot_sync(warp::kAllLanes, steps.first - warp::lane() * steps.stride >= steps.begin);
    const int count = __popc(left_);
    if (count == 1) return;
    uint32_t shown = shown_to<1>(rows, count);
    if (shown != left_ && (p.mask.head_stride | p.mask.stride) != 0) {
      shown = shown_to<Form::kRows>(rows, count);
    }
    if (shown != left_ && each_sees_a_key(rows)) left_ = shown;
  }

  bool exist() const { return left_ != 0; }
  int key() const { return steps_.first - (__ffs(left_) - 1) * steps_.stride; }
  void advance() { left_ &= left_ - 1; }

 private:
  static bool is_above(uint8_t mask, float /*limit*/) { return mask != 0; }
  template <class Addend>
  static bool is_above(Addend mask, float limit) {
    return !(static_cast<float>(mask) <= limit);
  }

  /// A bit for the first step, and for each in which any of the first kRows rows sees a key.
  template <int kRows>
  __forceinline__ uint32_t shown_to(const DecodeRows<Form>& rows, int count) const {
    constexpr int kLanes = kWarpSize / kRows;
    const DecodeRow<Form> row(rows, warp::lane() / kLanes);
    const uint32_t keys = count * kStep;
    uint32_t shown = 1;
    for (uint32_t first = kStep + warp::lane() % kLanes; first < keys; first += kLoads * kLanes) {
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        const uint32_t number = min(first + i * kLanes, keys - 1);
        const int key = steps_.first - number / kStep * steps_.stride + number % kStep;
        shown |= uint32_t{is_above(row.mask_at(rows.p, key), kHidingBias)} << number / kStep;
      }
    }
    return __reduce_or_sync(warp::kAllLanes, shown);
  }

  /// As far as a sample tells, which runs from each query's own position to the first key.
  static __forceinline__ bool each_sees_a_key(const DecodeRows<Form>& rows) {
    constexpr int kLanes = kWarpSize / Form::kRows;
    const int number = warp::lane() / kLanes;
    const DecodeRow<Form> row(rows, number);
    const int own = rows.query(min(number, rows.count - 1)) + rows.p.key_count - rows.p.length;
    const int gap = max(own, 0) / (kLoads * kLanes - 1) + 1;
    uint32_t sees = 0;
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const int key = max(own - (i * kLanes + warp::lane() % kLanes) * gap, 0);
      sees |= is_above(row.mask_at(rows.p, key), kShowingBias);
    }
    return __reduce_or_sync(warp::kAllLanes, sees << number) == (1U << Form::kRows) - 1;
  }

  Steps steps_;
  uint32_t left_;
};

}  // namespace mlx_like::cuda::attention

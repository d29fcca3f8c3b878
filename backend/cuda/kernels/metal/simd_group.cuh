// Metal's SIMD-group and quad-group functions. A SIMD-group is a warp.
//
// As in Metal, the threads that take part are those that are active at the call. Naming the whole
// warp instead would hang a call inside a branch that only some of it takes.
#pragma once

#include "backend/cuda/kernels/metal/math.cuh"

namespace mlx_like::msl {
namespace internal {

constexpr uint kWholeWarp = 0xFFFFFFFF;

__forceinline__ uint lane_index() {
  uint lane;
  asm("mov.u32 %0, %%laneid;" : "=r"(lane));
  return lane;
}

/// A value of any type from another thread, of which `move` fetches each word.
template <class T, class Move>
__forceinline__ T exchanged(T value, Move move) {
  uint words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &value, sizeof(T));
#pragma unroll
  for (uint& word : words) word = move(word);
  memcpy(&value, words, sizeof(T));
  return value;
}

template <class T>
__forceinline__ T from_lane(uint threads, T value, uint lane, int width = 32) {
  return exchanged(value, [=](uint word) { return __shfl_sync(threads, word, lane, width); });
}

/// This thread's bits of a mask of the warp, where groups have kWidth threads.
template <int kWidth>
__forceinline__ uint own_group(uint mask) {
  return kWidth == 32 ? mask : mask >> (lane_index() & ~3U) & 0xF;
}

/// Combines the values of the group's active threads below lane `end`, one by one.
template <int kWidth, class T, class Combine>
__forceinline__ T fold(uint threads, T value, uint end, T identity, Combine combine) {
  const uint members = own_group<kWidth>(threads);
  T result = identity;
  bool is_first = true;
#pragma unroll 1
  for (uint lane = 0; lane < kWidth; ++lane) {
    const T other = from_lane(threads, value, lane, kWidth);
    const bool counts = (members >> lane & 1) != 0 && lane < end;
    result = !counts ? result : is_first ? other : T(combine(result, other));
    is_first &= !counts;
  }
  return result;
}

template <int kWidth, class T, class Combine>
__forceinline__ T reduce(T value, Combine combine) {
  const uint threads = __activemask();
  if (threads != kWholeWarp) return fold<kWidth>(threads, value, kWidth, value, combine);
#pragma unroll
  for (int step = 1; step < kWidth; step *= 2) {
    const auto move = [=](uint word) { return __shfl_xor_sync(kWholeWarp, word, step); };
    value = T(combine(value, exchanged(value, move)));
  }
  return value;
}

template <int kWidth, bool kInclusive, class T, class Combine>
__forceinline__ T scan(T value, T identity, Combine combine) {
  const uint threads = __activemask();
  const uint lane = lane_index() % kWidth;
  if (threads != kWholeWarp) {
    return fold<kWidth>(threads, value, lane + kInclusive, identity, combine);
  }
#pragma unroll
  for (int step = 1; step < kWidth; step *= 2) {
    const T before = from_lane(kWholeWarp, value, lane - step, kWidth);
    value = lane >= step ? T(combine(before, value)) : value;
  }
  if constexpr (kInclusive) {
    return value;
  } else {
    const T before = from_lane(kWholeWarp, value, lane - 1, kWidth);
    return lane == 0 ? identity : before;
  }
}

/// The value `delta` lanes on within a run of `modulo` lanes, and past its ends that of `filling`.
template <class T>
__forceinline__ T shifted(T value, T filling, int delta, int modulo) {
  const int place = int(lane_index() % modulo) + delta;
  const uint threads = __activemask();
  const T inside = from_lane(threads, value, place, modulo);
  const T outside = from_lane(threads, filling, place, modulo);
  return place >= 0 && place < modulo ? inside : outside;
}

template <int kWidth>
struct Vote {
  using vote_t = conditional_t<kWidth == 32, ulong, ushort>;

  constexpr explicit Vote(vote_t bits = 0) : bits_(bits) {}
  constexpr explicit operator vote_t() const { return bits_; }
  constexpr bool all() const { return uint(bits_) == kWholeWarp >> (32 - kWidth); }
  constexpr bool any() const { return bits_ != 0; }

 private:
  vote_t bits_;
};

}  // namespace internal

namespace metal {

#define MLX_LIKE_SHUFFLE(name, intrinsic, width)                                                  \
  template <class T>                                                                              \
  __forceinline__ T name(T value, ushort lane) {                                                  \
    const uint threads = __activemask();                                                          \
    return internal::exchanged(value,                                                             \
                               [=](uint word) { return intrinsic(threads, word, lane, width); }); \
  }
#define MLX_LIKE_REDUCTION(name, width, ...)                                     \
  template <internal::Value T>                                                   \
  __forceinline__ T name(T value) {                                              \
    return internal::reduce<width>(value, [](T a, T b) { return __VA_ARGS__; }); \
  }
#define MLX_LIKE_SCAN(name, width, inclusive, identity, op)                                       \
  template <internal::Value T>                                                                    \
  __forceinline__ T name(T value) {                                                               \
    return internal::scan<width, inclusive>(value, T(identity), [](T a, T b) { return a op b; }); \
  }

// clang-format off
#define MLX_LIKE_GROUP_FUNCTIONS(group, width)                                                  \
  MLX_LIKE_SHUFFLE(group##_shuffle, __shfl_sync, width)                                         \
  MLX_LIKE_SHUFFLE(group##_broadcast, __shfl_sync, width)                                       \
  MLX_LIKE_SHUFFLE(group##_shuffle_up, __shfl_up_sync, width)                                   \
  MLX_LIKE_SHUFFLE(group##_shuffle_down, __shfl_down_sync, width)                               \
  MLX_LIKE_SHUFFLE(group##_shuffle_xor, __shfl_xor_sync, width)                                 \
  MLX_LIKE_REDUCTION(group##_sum, width, a + b)                                                 \
  MLX_LIKE_REDUCTION(group##_product, width, a * b)                                             \
  MLX_LIKE_REDUCTION(group##_max, width, max(a, b))                                             \
  MLX_LIKE_REDUCTION(group##_min, width, min(a, b))                                             \
  MLX_LIKE_REDUCTION(group##_and, width, a & b)                                                 \
  MLX_LIKE_REDUCTION(group##_or, width, a | b)                                                  \
  MLX_LIKE_REDUCTION(group##_xor, width, a ^ b)                                                 \
  MLX_LIKE_SCAN(group##_prefix_inclusive_sum, width, true, 0, +)                                \
  MLX_LIKE_SCAN(group##_prefix_exclusive_sum, width, false, 0, +)                               \
  MLX_LIKE_SCAN(group##_prefix_inclusive_product, width, true, 1, *)                            \
  MLX_LIKE_SCAN(group##_prefix_exclusive_product, width, false, 1, *)                           \
  using group##_vote = internal::Vote<width>;                                                   \
  __forceinline__ group##_vote group##_ballot(bool is_true) {                                   \
    return group##_vote(internal::own_group<width>(__ballot_sync(__activemask(), is_true)));    \
  }                                                                                             \
  __forceinline__ group##_vote group##_active_threads_mask() { return group##_ballot(true); }   \
  __forceinline__ bool group##_any(bool is_true) { return group##_ballot(is_true).any(); }      \
  __forceinline__ bool group##_all(bool is_true) { return !group##_any(!is_true); }             \
  __forceinline__ bool group##_is_first() {                                                     \
    return internal::lane_index() % width ==                                                    \
           __ffs(internal::own_group<width>(__activemask())) - 1;                               \
  }                                                                                             \
  template <class T>                                                                            \
  __forceinline__ T group##_broadcast_first(T value) {                                          \
    return group##_shuffle(value, __ffs(internal::own_group<width>(__activemask())) - 1);       \
  }                                                                                             \
  template <class T>                                                                            \
  __forceinline__ T group##_shuffle_rotate_down(T value, ushort delta) {                        \
    return group##_shuffle(value, (internal::lane_index() + delta) % width);                    \
  }                                                                                             \
  template <class T>                                                                            \
  __forceinline__ T group##_shuffle_rotate_up(T value, ushort delta) {                          \
    return group##_shuffle(value, (internal::lane_index() - delta) % width);                    \
  }                                                                                             \
  template <class T>                                                                            \
  __forceinline__ T group##_shuffle_and_fill_down(T value, decltype(value) filling,             \
                                                  ushort delta, ushort modulo = width) {        \
    return internal::shifted(value, filling, delta, modulo);                                    \
  }                                                                                             \
  template <class T>                                                                            \
  __forceinline__ T group##_shuffle_and_fill_up(T value, decltype(value) filling,             \
                                                ushort delta, ushort modulo = width) {          \
    return internal::shifted(value, filling, -delta, modulo);                                   \
  }
// clang-format on

MLX_LIKE_GROUP_FUNCTIONS(simd, 32)
MLX_LIKE_GROUP_FUNCTIONS(quad, 4)
#undef MLX_LIKE_SHUFFLE
#undef MLX_LIKE_REDUCTION
#undef MLX_LIKE_SCAN
#undef MLX_LIKE_GROUP_FUNCTIONS

}  // namespace metal
}  // namespace mlx_like::msl

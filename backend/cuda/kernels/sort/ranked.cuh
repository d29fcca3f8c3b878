// The order of a short row's elements, in which positions break ties.
#pragma once

#include "backend/cuda/kernels/sort/parameters.h"
#include "mlx_like/base/scalar_sort_keys.h"

namespace mlx_like::cuda {

/// A key and a position, in one integer where they fit.
template <class Key, bool = (sizeof(Key) < 8)>
struct Ranked {
  using Word = scalar::Choose<sizeof(Key) == 4, uint64_t, uint32_t>;

  static Ranked of(Key key, uint32_t position) {
    return {Word{key} << 4 * sizeof(Word) | position};
  }
  uint32_t position() const { return word % kMaxShortRow; }
  bool operator<(Ranked other) const { return word < other.word; }

  Word word;
};

template <class Key>
struct Ranked<Key, false> {
  static Ranked of(Key key, uint32_t position) {
    return {static_cast<uint32_t>(key >> 32), Ranked<uint32_t>::of(key, position)};
  }
  uint32_t position() const { return low.position(); }
  bool operator<(Ranked other) const {
    return high == other.high ? low < other.low : high < other.high;
  }

  uint32_t high;
  Ranked<uint32_t> low;
};

template <class Key>
__forceinline__ Ranked<Key> lower_or_higher(Ranked<Key> a, Ranked<Key> b, bool wants_lower) {
  if constexpr (sizeof(a) == 4) {
    return {wants_lower ? min(a.word, b.word) : max(a.word, b.word)};
  } else {
    return (b < a) == wants_lower ? b : a;
  }
}

/// Past the end of the row lie elements that follow all of its own.
template <class T>
__forceinline__ Ranked<scalar::SortKey<T>> ranked(T value, int position, int length) {
  using Key = scalar::SortKey<T>;
  return Ranked<Key>::of(position < length ? scalar::sort_key(value) : scalar::highest<Key>(),
                         position);
}

}  // namespace mlx_like::cuda

// The loops of a Reducer. The source fixes their order of combining, and the vector width does not.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "backend/cpu/loops/loops.h"
#include "mlx_like/base/scalar_reductions.h"

namespace mlx_like::cpu {

/// Sums, products and extremes. A row's state is its result so far.
template <class Rule, class T>
struct ValueReducer {
  static void merge(void* __restrict state, const void* __restrict later, size_t rows) {
    combine(static_cast<T*>(state), static_cast<const T*>(later), rows);
  }

  static void fold_rows(void* state, const void* in, size_t rows, size_t length, uint32_t) {
    for (size_t row = 0; row < rows; ++row) {
      static_cast<T*>(state)[row] = fold(static_cast<const T*>(in) + row * length, length);
    }
  }

  /// Folds the later half onto the earlier until one column is left, so that the loops are long
  /// even if the rows are few.
  static void fold_columns(void* state, const void* in, size_t rows, size_t length, uint32_t) {
    alignas(64) T columns[kBlockBytes / sizeof(T)];
    if (length > 1) {
      std::memcpy(columns, in, (length - length / 2) * rows * sizeof(T));
      for (; length > 1; length -= length / 2, in = columns) {
        combine(columns, static_cast<const T*>(in) + (length - length / 2) * rows,
                length / 2 * rows);
      }
    }
    std::memcpy(state, in, rows * sizeof(T));
  }

  static T fold(const T* in, size_t length) {
    T lanes[kLanes];
    for (T& lane : lanes) lane = Rule::template identity<T>();
    for (; length >= kLanes; length -= kLanes, in += kLanes) combine_lanes<kLanes>(lanes, in);
    halve<kLanes / 2>(lanes, in, length);
    return lanes[0];
  }

 private:
  static constexpr size_t kLanes = 32;

  static void combine(T* __restrict into, const T* __restrict later, size_t count) {
    for (size_t i = 0; i < count; ++i) into[i] = Rule::combine(into[i], later[i]);
  }

  template <size_t kCount>
  static void combine_lanes(T* __restrict lanes, const T* __restrict later) {
    // Unrolled first, it would not be vectorised.
#pragma GCC unroll 1
    for (size_t i = 0; i < kCount; ++i) lanes[i] = Rule::combine(lanes[i], later[i]);
  }

  /// Folds 2 × kHalf lanes, and fewer than that many elements, into the first lane.
  template <size_t kHalf>
  static void halve(T* lanes, const T* rest, size_t length) {
    combine_lanes<kHalf>(lanes, lanes + kHalf);
    if ((length & kHalf) != 0) combine_lanes<kHalf>(lanes, rest);
    if constexpr (kHalf > 1) halve<kHalf / 2>(lanes, rest + (length & kHalf), length);
  }
};

/// argmax and argmin. The state is the rows' positions, and then their values.
template <class Rule, class T, auto kExtremeOf>
struct PositionReducer {
  static void merge(void* __restrict state, const void* __restrict later, size_t rows) {
    for (size_t row = 0; row < rows; ++row) {
      offer(state, rows, row, static_cast<const T*>(later)[values_start(rows) + row],
            static_cast<const uint32_t*>(later)[row]);
    }
  }

  static void fold_rows(void* __restrict state, const void* __restrict in, size_t rows,
                        size_t length, uint32_t position) {
    T* const extremes = static_cast<T*>(state) + values_start(rows);
    kExtremeOf(extremes, in, rows, length, position);
    for (size_t row = 0; row < rows; ++row) {
      const T* const elements = static_cast<const T*>(in) + row * length;
      const T extreme = extremes[row];
      uint32_t first = scalar::kNoPosition;
      for (uint32_t i = 0; i < static_cast<uint32_t>(length); ++i) {
        const bool matches = scalar::equal(elements[i], extreme) | scalar::is_nan(elements[i]);
        const uint32_t candidate = i | (static_cast<uint32_t>(matches) - 1);
        first = candidate < first ? candidate : first;
      }
      static_cast<uint32_t*>(state)[row] = position + first;
    }
  }

  static void fold_columns(void* __restrict state, const void* __restrict in, size_t rows,
                           size_t length, uint32_t position) {
    std::memcpy(static_cast<T*>(state) + values_start(rows), in, rows * sizeof(T));
    for (size_t row = 0; row < rows; ++row) static_cast<uint32_t*>(state)[row] = position;
    for (uint32_t i = 1; i < length; ++i) {
      const T* const column = static_cast<const T*>(in) + i * rows;
      for (size_t row = 0; row < rows; ++row) offer(state, rows, row, column[row], position + i);
    }
  }

 private:
  static size_t values_start(size_t rows) {
    return (rows * sizeof(uint32_t) + sizeof(T) - 1) / sizeof(T);
  }

  static void offer(void* state, size_t rows, size_t row, T value, uint32_t position) {
    T& best = static_cast<T*>(state)[values_start(rows) + row];
    uint32_t& best_position = static_cast<uint32_t*>(state)[row];
    const bool better = Rule::is_better(value, position, best, best_position);
    best = better ? value : best;
    best_position = better ? position : best_position;
  }
};

}  // namespace mlx_like::cpu

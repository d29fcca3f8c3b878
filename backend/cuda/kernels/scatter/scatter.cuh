// Applies sorted updates. One thread combines all of a row's for its columns, so none shares a
// target. Where a row has many, it takes subtotals instead, which a tree over all the updates has
// made in parallel. The order depends on nothing but the rows' numbers.
#pragma once

#include "backend/cuda/kernels/common/signal.cuh"
#include "backend/cuda/kernels/scatter/columns.cuh"
#include "mlx_like/base/scalar_reductions.h"

namespace mlx_like::cuda {

struct Replace;

/// One group of columns of the sorted updates and of their subtotals.
template <class Combine, class T, int N>
class UpdateTree {
 public:
  using Narrow = Columns<T, N>;
  using Wide = Columns<scalar::Widened<T>, N>;

  __forceinline__ UpdateTree(const ScatterParameters& p, int64_t column) : p_(p), column_(column) {}

  template <class To, class From>
  __forceinline__ static To converted(const From& from) {
    To to;
#pragma unroll
    for (int n = 0; n < N; ++n) to.at[n] = from.at[n];
    return to;
  }

  __forceinline__ Narrow update(uint32_t i) const {
    return update_at(p_.positions == nullptr ? i : p_.positions[i]);
  }

  /// The first subtotal of a level from 1 on.
  __forceinline__ Wide* subtotals(int level) const {
    int64_t start = 0;
#pragma unroll 1
    for (int below = 1; below < level; ++below) start += p_.count >> kSubtotalBits * below;
    return static_cast<Wide*>(p_.subtotals) + start * p_.width + column_;
  }

  __forceinline__ Wide entry(int level, uint32_t i) const {
    return level == 0 ? converted<Wide>(update(i)) : subtotals(level)[i * p_.width];
  }

  /// Combines a level's entries from `first` up to `end` into `total`, one after another.
  __forceinline__ void add_entries(Wide& total, int level, uint32_t first, uint32_t end) const {
    if (level > 0) {
      const Wide* entries = subtotals(level);
      add_each<Wide>(
          total, first, end, [](uint32_t i) { return i; },
          [&](uint32_t i) { return entries[i * p_.width]; });
    } else {
      add_each<Narrow>(
          total, first, end, [&](uint32_t i) { return p_.positions ? p_.positions[i] : i; },
          [&](uint32_t position) { return update_at(position); });
    }
  }

  /// The same for the updates of one row. At each level it takes the entries before and after those
  /// that the next level covers.
  __forceinline__ void add_row(Wide& total, uint32_t first, uint32_t end) const {
#pragma unroll 1
    for (int level = 0; first < end; ++level) {
      uint32_t upper_first = (uint64_t{first} + (1 << kSubtotalBits) - 1) >> kSubtotalBits;
      uint32_t upper_end = end >> kSubtotalBits;
      const bool is_top = level == p_.level || upper_first >= upper_end;
#pragma unroll 1
      for (int side = 0; side < (is_top ? 1 : 2); ++side) {
        add_entries(total, level, side == 0 ? first : upper_end << kSubtotalBits,
                    side == 0 && !is_top ? upper_first << kSubtotalBits : end);
      }
      if (is_top) return;
      first = upper_first;
      end = upper_end;
    }
  }

 private:
  __forceinline__ Narrow update_at(uint32_t position) const {
    return static_cast<const Narrow*>(p_.updates)[position * p_.width + column_];
  }

  /// Only the arithmetic must be in order, so it loads a batch at a time.
  template <class Entry, class Locate, class Load>
  __forceinline__ static void add_each(Wide& total, uint32_t first, uint32_t end,
                                       const Locate& locate, const Load& load) {
    constexpr int kBatch = sizeof(Entry) <= 16 ? 8 : 4;
#pragma unroll 1
    for (int64_t left = end - first; left > 0; left -= kBatch, first += kBatch) {
      const int count = left < kBatch ? static_cast<int>(left) : kBatch;
      uint32_t places[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) places[i] = locate(first + min(i, count - 1));
      Entry batch[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) batch[i] = load(places[i]);
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
#pragma unroll
        for (int n = 0; n < N; ++n) {
          const auto combined = Combine::combine(total.at[n], scalar::widen(batch[i].at[n]));
          if (i < count) total.at[n] = combined;
        }
      }
    }
  }

  const ScatterParameters& p_;
  const int64_t column_;
};

/// Makes a level's subtotals, where their updates are all of one row. Threads along y take one
/// each.
template <class Combine, class T, int N, class Row>
__forceinline__ void add_up(const ScatterParameters& p) {
  const int bits = kSubtotalBits * p.level;
  const int64_t i = int64_t{blockIdx.x} * blockDim.y + threadIdx.y;
  if (i >= p.count >> bits) return;
  const Row* rows = static_cast<const Row*>(p.rows);
  if (rows[i << bits] != rows[((i + 1) << bits) - 1]) return;
  const auto first = static_cast<uint32_t>(i << kSubtotalBits);
  for_each_column(p.width, [&](int64_t column) {
    const UpdateTree<Combine, T, N> tree(p, column);
    auto total = tree.entry(p.level - 1, first);
    tree.add_entries(total, p.level - 1, first + 1, first + (1 << kSubtotalBits));
    tree.subtotals(p.level)[i * p.width] = total;
  });
}

/// One past the last update of the row whose first is `first`, in steps that double and then halve.
template <class Row>
__forceinline__ int64_t end_of_row(const Row* rows, int64_t count, int64_t first) {
  const Row row = rows[first];
  const auto in_row = [&](int64_t i) { return i < count && rows[i] == row; };
  int64_t last = first;
  int64_t step = 1;
  for (; in_row(last + step); step *= 2) last += step;
  for (step /= 2; step > 0; step /= 2) {
    if (in_row(last + step)) last += step;
  }
  return last + 1;
}

/// Lists the updates of a block's span that are the first of their rows, in any order, and returns
/// their number.
template <class Row>
__forceinline__ uint32_t list_firsts(const Row* rows, int64_t start, int span, uint16_t* firsts) {
  constexpr int kBatch = 4;
  __shared__ uint32_t listed;
  const int thread = threadIdx.y * blockDim.x + threadIdx.x;
  if (thread == 0) listed = 0;
  __syncthreads();
#pragma unroll 1
  for (int batch = thread; batch < span; batch += kBatch * kScatterThreads) {
    bool is_first[kBatch];
#pragma unroll
    for (int n = 0; n < kBatch; ++n) {
      const int64_t i = start + min(batch + n * kScatterThreads, span - 1);
      is_first[n] = (rows[i] != rows[i - (i > 0)]) | (i == 0);
    }
#pragma unroll
    for (int n = 0; n < kBatch; ++n) {
      const int index = batch + n * kScatterThreads;
      if (is_first[n] && index < span) firsts[atomicAdd(&listed, 1U)] = index;
    }
  }
  __syncthreads();
  return listed;
}

/// A block takes the rows whose updates begin in its span, and its threads along y one at a time.
template <class Combine, class T, int N, class Row>
__forceinline__ void scatter(const ScatterParameters& p) {
  using Tree = UpdateTree<Combine, T, N>;
  using Narrow = typename Tree::Narrow;
  __shared__ uint16_t firsts[kMaxScatterSpan];
  const Row* rows = static_cast<const Row*>(p.rows);
  const int64_t start = int64_t{blockIdx.x} * p.span;
  const int span = p.count - start < p.span ? static_cast<int>(p.count - start) : p.span;
  const uint32_t listed = list_firsts(rows, start, span, firsts);
#pragma unroll 1
  for (uint32_t i = threadIdx.y; i < listed; i += blockDim.y) {
    const auto first = static_cast<uint32_t>(start + firsts[i]);
    const auto end = static_cast<uint32_t>(end_of_row(rows, p.count, first));
    Narrow* const target = static_cast<Narrow*>(p.target) + rows[first] * p.width;
    for_each_column(p.width, [&](int64_t column) {
      const Tree tree(p, column);
      if constexpr (scalar::kSame<Combine, Replace>) {
        target[column] = tree.update(end - 1);
      } else {
        const Narrow initial = target[column];
        auto total = Tree::template converted<typename Tree::Wide>(initial);
        tree.add_row(total, first, end);
        target[column] = Tree::template converted<Narrow>(total);
      }
    });
  }
}

}  // namespace mlx_like::cuda

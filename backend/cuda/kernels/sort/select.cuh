// One round of a selection. A block finds the first or the last elements of a tile's sorted order,
// and keeps them in the order in which they lie, so that later rounds can break ties by it. The
// round in which a row is one tile sorts them.
#pragma once

#include "backend/cuda/kernels/sort/block_sort.cuh"

namespace mlx_like::cuda {

/// The keys that begin with certain bits. All lower keys are chosen, and `wanted` of these.
template <class Key>
struct Boundary {
  __forceinline__ bool is_above(Key key) const { return (key & mask) < bits; }
  __forceinline__ bool holds(Key key) const { return (key & mask) == bits; }

  /// Narrows it by a digit, given how many of its keys have each. The whole warp calls it.
  __forceinline__ void narrow(const uint32_t* counts, int pass) {
    constexpr int kShare = kDigits / kWarpSize;
    struct alignas(16) Share {
      uint32_t counts[kShare];
    };
    const int lane = threadIdx.x % kWarpSize;
    const Share share = reinterpret_cast<const Share*>(counts)[lane];
    uint32_t sum = 0;
#pragma unroll
    for (const uint32_t count : share.counts) sum += count;
    uint32_t before = sum_through_lane(sum) - sum;
    // The digit is the last one that has fewer keys before it than are wanted.
    const int owner = kWarpSize - 1 - __clz(__ballot_sync(kWholeWarp, before < wanted));
    uint32_t digit = 0, start = 0;
#pragma unroll
    for (int i = 0; i < kShare; ++i) {
      if (before < wanted) {
        digit = lane * kShare + i;
        start = before;
      }
      before += share.counts[i];
    }
    digit = of_lane(digit, owner);
    mask |= Key{kDigits - 1} << 8 * pass;
    bits |= static_cast<Key>(digit) << 8 * pass;
    wanted -= of_lane(start, owner);
    size = counts[digit];
  }

  uint32_t size;
  uint32_t wanted;
  Key mask = 0;
  Key bits = 0;
};

/// Takes the digits from the highest down, until the boundary has no more keys than are wanted.
template <class T, class Key>
__forceinline__ Boundary<Key> find_boundary(const RadixTile<T>& tile,
                                            const Key (&keys)[RadixTile<T>::kItems], int count,
                                            int wanted) {
  alignas(16) __shared__ uint32_t counts[sizeof(T) * kDigits];
  for (int i = threadIdx.x; i < sizeof(T) * kDigits; i += kRadixThreads) counts[i] = 0;
  __syncthreads();
  Boundary<Key> boundary{static_cast<uint32_t>(count), static_cast<uint32_t>(wanted)};
#pragma unroll 1
  for (int pass = sizeof(T) - 1; pass >= 0 && boundary.size > boundary.wanted; --pass) {
    uint32_t* own_counts = counts + pass * kDigits;
    tile.for_each([&](int i, int) {
      if (boundary.holds(keys[i])) atomicAdd(own_counts + digit_of(keys[i], pass), 1U);
    });
    __syncthreads();
    boundary.narrow(own_counts, pass);
  }
  return boundary;
}

/// Lists the indices of the chosen keys in order, and ends with a barrier.
template <class T, class Key>
__forceinline__ void list_chosen(const RadixTile<T>& tile, const Key (&keys)[RadixTile<T>::kItems],
                                 const Boundary<Key>& boundary, bool takes_last,
                                 uint16_t* indices) {
  // A word counts the lower keys in its low half, and the boundary's own in its high half.
  constexpr uint32_t kTie = 1 << 16;
  __shared__ uint32_t of_warps[kRadixWarps];
  const int lane = threadIdx.x % kWarpSize;
  const int warp = threadIdx.x / kWarpSize;
  uint32_t marks = 0;
  tile.for_each([&](int i, int) {
    if (boundary.is_above(keys[i])) marks |= 1U << i;
    if (boundary.holds(keys[i])) marks |= kTie << i;
  });
  const uint32_t own = __popc(marks % kTie) + __popc(marks / kTie) * kTie;
  const uint32_t of_warp = __reduce_add_sync(kWholeWarp, own);
  if (lane == 0) of_warps[warp] = of_warp;
  __syncthreads();

  uint32_t before = __reduce_add_sync(kWholeWarp, lane < warp ? of_warps[lane] : 0);
  const int wanted_ties = boundary.wanted;
  const int skipped_ties = takes_last ? boundary.size - boundary.wanted : 0;
  const uint32_t earlier_lanes = (1U << lane) - 1;
  uint32_t items = __reduce_or_sync(kWholeWarp, marks % kTie | marks / kTie);
  for (; items != 0; items &= items - 1) {
    const int item = __ffs(items) - 1;
    const bool is_lower = (marks >> item & 1) != 0;
    const bool is_tie = (marks >> item & kTie) != 0;
    const uint32_t lower = __ballot_sync(kWholeWarp, is_lower);
    const uint32_t ties = __ballot_sync(kWholeWarp, is_tie);
    const int tie = static_cast<int>(before / kTie) + __popc(ties & earlier_lanes) - skipped_ties;
    if (is_lower || (is_tie && tie >= 0 && tie < wanted_ties)) {
      const int place = before % kTie + __popc(lower & earlier_lanes);
      indices[place + min(max(tie, 0), wanted_ties)] = tile.index_of(item);
    }
    before += __popc(lower) + __popc(ties) * kTie;
  }
  __syncthreads();
}

/// Stores the tile's first `count` values and positions in sorted order. A warp finds an element's
/// place by comparing it with all others, which for so few takes less than a radix sort's passes.
template <class T>
__forceinline__ void store_by_counting(int count, T* values, uint32_t* positions) {
  using Tile = RadixTile<T>;
  const int lane = threadIdx.x % kWarpSize;
  __syncthreads();
#pragma unroll 1
  for (int own = threadIdx.x / kWarpSize; own < count; own += kRadixWarps) {
    const T value = Tile::values()[own];
    const auto key = scalar::sort_key(value);
    uint32_t before = 0;
    for (int i = lane; i < count; i += kWarpSize) {
      const auto other = scalar::sort_key(Tile::values()[i]);
      before += other < key || (other == key && i < own);
    }
    before = __reduce_add_sync(kWholeWarp, before);
    if (lane == 0 && values != nullptr) values[before] = value;
    if (lane == 0 && positions != nullptr) positions[before] = Tile::positions()[own];
  }
}

/// Only the last round has dynamic shared memory.
template <class T>
__forceinline__ void select_from_tile(const SelectParameters& p) {
  using Tile = RadixTile<T>;
  using Key = scalar::Wrapping<T>;
  constexpr int kCapacity = Tile::kItems * kRadixThreads;
  constexpr int kMaxCounted = 192;
  static_assert(2 * kMaxChosen <= kCapacity);
  const int64_t row = blockIdx.x / p.tiles_per_row;
  const int64_t earlier_tiles = blockIdx.x % p.tiles_per_row;
  const int64_t in_row = earlier_tiles * kCapacity;
  const int count = p.length - in_row < kCapacity ? static_cast<int>(p.length - in_row) : kCapacity;
  const int wanted = min(count, int{p.count});
  const int64_t start = row * p.length + in_row;
  const T* from = static_cast<const T*>(p.from) + start;

  const Tile tile((count + kRadixThreads - 1) / kRadixThreads, count);
  T values[Tile::kItems] = {};
  tile.for_each([&](int i, int index) { values[i] = from[index]; });
  // The last elements have the lowest of the inverted keys.
  const Key flip = p.takes_last ? ~Key{0} : 0;
  Key keys[Tile::kItems];
#pragma unroll
  for (int i = 0; i < Tile::kItems; ++i) keys[i] = scalar::sort_key(values[i]) ^ flip;
  __shared__ uint16_t indices[kMaxChosen];
  list_chosen(tile, keys, find_boundary(tile, keys, count, wanted), p.takes_last, indices);

  const bool is_last_round = p.tiles_per_row == 1;
  const int64_t earlier = earlier_tiles * p.count;
  T* const to_values = part_of(static_cast<T*>(p.values), row * p.values_pitch + earlier);
  uint32_t* const to_positions = part_of(p.positions, row * p.positions_pitch + earlier);
  T* const kept_values = is_last_round ? Tile::values() : to_values;
  uint32_t* const kept_positions = is_last_round ? Tile::positions() : to_positions;
  for (int i = threadIdx.x; i < wanted; i += kRadixThreads) {
    const int index = indices[i];
    const T value = from[index];
    kept_positions[i] = p.positions_from == nullptr ? static_cast<uint32_t>(in_row) + index
                                                    : p.positions_from[start + index];
    kept_values[i] = value;
  }
  if (!is_last_round) return;
  if (wanted <= kMaxCounted) return store_by_counting(wanted, to_values, to_positions);
  sort_tile<T, true>(wanted);
  store_tile(wanted, to_values, to_positions);
}

}  // namespace mlx_like::cuda

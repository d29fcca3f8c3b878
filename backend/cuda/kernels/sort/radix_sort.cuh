// A radix sort of long rows, from the lowest byte up. The values travel, not their keys, and so
// keep their bits.
#pragma once

#include "backend/cuda/kernels/sort/radix_tile.cuh"

namespace mlx_like::cuda {

/// Counts the digits of all passes at once.
template <class T>
__forceinline__ void count_digits(const HistogramParameters& p) {
  constexpr int kCounts = sizeof(T) * kDigits;
  constexpr int kItems = 8;
  __shared__ uint32_t counts[kCounts];
  for (int i = threadIdx.x; i < kCounts; i += kRadixThreads) counts[i] = 0;
  __syncthreads();
  const int64_t row = blockIdx.x / p.spans_per_row;
  const int64_t start = int64_t{blockIdx.x % p.spans_per_row} * p.span;
  const int count = static_cast<int>(p.length - start < p.span ? p.length - start : p.span);
  const T* from = static_cast<const T*>(p.from) + row * p.length + start;
  for (int first = threadIdx.x; first < count; first += kItems * kRadixThreads) {
    T values[kItems] = {};
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      if (first + i * kRadixThreads < count) values[i] = from[first + i * kRadixThreads];
    }
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      if (first + i * kRadixThreads >= count) break;
#pragma unroll
      for (int pass = 0; pass < sizeof(T); ++pass) {
        if (pass >= p.passes) break;
        atomicAdd(&counts[pass * kDigits + digit_of(scalar::sort_key(values[i]), pass)], 1U);
      }
    }
  }
  __syncthreads();
  for (int i = threadIdx.x; i < kCounts; i += kRadixThreads) {
    if (counts[i] != 0) atomicAdd(p.histograms + row * kCounts + i, uint64_t{counts[i]});
  }
}

/// How a tile tells later ones about one digit: first how many it has, and then where in the row
/// they end. A tag that rises with each pass says which, so the words are cleared only once.
class DigitLink {
 public:
  __forceinline__ DigitLink(uint64_t* word, int pass) : word_(word), size_tag_(2 * pass + 1) {}

  __forceinline__ void publish_size(uint64_t size) const { *word_ = size_tag_ << kTagShift | size; }
  __forceinline__ void publish_end(uint64_t end) const {
    *word_ = (size_tag_ + 1) << kTagShift | end;
  }

  /// Where the earlier tiles' elements end. A row's first tile publishes nothing but that.
  __forceinline__ uint64_t look_back(int64_t earlier_tiles) const {
    constexpr int kWindow = 8;
    uint64_t sum = 0;
    for (int64_t distance = 1;;) {
      uint64_t words[kWindow];
#pragma unroll
      for (int i = 0; i < kWindow; ++i) {
        words[i] = distance + i <= earlier_tiles ? word_[-(distance + i) * kDigits] : 0;
      }
#pragma unroll
      for (const uint64_t word : words) {
        if (word >> kTagShift < size_tag_) break;
        sum += word & ((uint64_t{1} << kTagShift) - 1);
        if (word >> kTagShift > size_tag_) return sum;
        ++distance;
      }
    }
  }

 private:
  static constexpr int kTagShift = 56;

  volatile uint64_t* word_;
  uint64_t size_tag_;
};

/// One pass over rows of two or more tiles, which reads and writes each element once.
template <class T, bool kPositions>
__forceinline__ void sort_by_digit(const RadixPassParameters& p) {
  using Tile = RadixTile<T>;
  const int pass = static_cast<int>(p.pass);
  const uint32_t block = take_ticket(p.tickets + pass);
  const uint32_t row = block / p.tiles_per_row;
  const uint32_t earlier_tiles = block % p.tiles_per_row;
  const int capacity = p.items * kRadixThreads;
  const int64_t in_row = int64_t{earlier_tiles} * capacity;
  const int64_t start = row * p.length + in_row;
  const int count = p.length - in_row < capacity ? static_cast<int>(p.length - in_row) : capacity;
  const bool is_digit = threadIdx.x < kDigits;
  const DigitLink link(p.links + int64_t{block} * kDigits + threadIdx.x, pass);

  Tile tile(p.items, count);
  T values[Tile::kItems] = {};
  tile.for_each(
      [&](int i, int index) { values[i] = (static_cast<const T*>(p.from) + start)[index]; });
  // From a place in the tile to one in the array, for each digit.
  __shared__ int64_t shifts[kDigits];
  const auto bucket = tile.rank(values, pass, [&](uint32_t size) {
    if (earlier_tiles == 0) {
      const uint64_t* histogram = p.histograms + (row * sizeof(T) + pass) * kDigits;
      const uint64_t before = sum_before<uint64_t>(is_digit ? histogram[threadIdx.x] : 0);
      if (is_digit) link.publish_end(before + size);
      if (is_digit) shifts[threadIdx.x] = before;
    } else if (is_digit) {
      link.publish_size(size);
    }
  });
  tile.arrange(values, Tile::values());
  if constexpr (kPositions) {
    uint32_t positions[Tile::kItems] = {};
    if (p.positions_from == nullptr) {
      tile.for_each(
          [&](int i, int index) { positions[i] = static_cast<uint32_t>(in_row) + index; });
    } else {
      tile.for_each([&](int i, int index) { positions[i] = (p.positions_from + start)[index]; });
    }
    tile.arrange(positions, Tile::positions());
  }
  if (is_digit) {
    const uint64_t before =
        earlier_tiles == 0 ? shifts[threadIdx.x] : link.look_back(earlier_tiles);
    link.publish_end(before + bucket.size);
    shifts[threadIdx.x] = row * p.length + before - bucket.start;
  }
  __syncthreads();

#pragma unroll 4
  for (int i = threadIdx.x; i < count; i += kRadixThreads) {
    const T value = Tile::values()[i];
    const int64_t place = shifts[digit_of(scalar::sort_key(value), pass)] + i;
    if (p.to != nullptr) static_cast<T*>(p.to)[place] = value;
    if constexpr (kPositions) p.positions_to[place] = Tile::positions()[i];
  }
}

}  // namespace mlx_like::cuda

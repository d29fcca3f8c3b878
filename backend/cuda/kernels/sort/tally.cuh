// Sorts the values of long rows of 16-bit elements by counting how often each key occurs. A row has
// a block for each kTalliedKeys keys, which reads all of it.
#pragma once

#include "backend/cuda/kernels/sort/radix_tile.cuh"

namespace mlx_like::cuda {

/// For each of the block's keys its count, and later where its elements end in the sorted row.
extern __shared__ __align__(16) uint32_t tallies[];

template <class T>
class Tally {
 public:
  __forceinline__ explicit Tally(const RowSortParameters& p)
      : length_(p.length),
        first_key_(blockIdx.x % kTallyBlocks * kTalliedKeys),
        from_(static_cast<const T*>(p.from) + blockIdx.x / kTallyBlocks * p.length),
        to_(static_cast<T*>(p.values) + blockIdx.x / kTallyBlocks * p.length) {}

  __forceinline__ void run() {
    for (int i = threadIdx.x; i < kTalliedKeys; i += kTallyThreads) tallies[i] = 0;
    __syncthreads();
    uint32_t lower = 0;
    bool has_twins = false;
    const auto count = [&](T value) {
      const uint32_t key = scalar::sort_key(value);
      lower += key < first_key_;
      if (key - first_key_ < kTalliedKeys) atomicAdd(tallies + (key - first_key_), 1U);
      has_twins |= scalar::kIsFloating<T> &&
                   (key == kNanKey || __builtin_bit_cast(uint16_t, value) == kSign);
    };
    for_each_piece<32>(from_, 0, length_, [&]<class Piece>(Piece piece, uint32_t place) {
      piece = *reinterpret_cast<const Piece*>(from_ + place);
#pragma unroll
      for (const T value : piece.at) count(value);
    });
    lower = sums_of(lower).total;
    add_up(lower);
    for_each_piece<8>(to_, lower, tallies[kTalliedKeys - 1],
                      [&]<class Piece>(Piece, uint32_t place) {
                        *reinterpret_cast<Piece*>(to_ + place) = from<Piece>(place);
                      });
    if (!__syncthreads_or(has_twins)) return;
    if (first_key_ == kSign) copy_in_order(kSign, lower);
    if (first_key_ + kTalliedKeys > kNanKey) copy_in_order(kNanKey, tallies[kTalliedKeys - 2]);
  }

 private:
  static constexpr uint32_t kSign = 0x8000;
  static constexpr uint32_t kNanKey = 0xFFFF;
  static constexpr int kWarps = kTallyThreads / kWarpSize;

  template <int kCount>
  struct alignas(kCount == 1 ? sizeof(T) : 16) Elements {
    T at[kCount];
  };

  /// Shares out a stretch of a row: calls `visit(elements, place)` with vectors, but for its ends.
  template <int kCount, class Visit>
  static __forceinline__ void for_each_piece(const T* row, uint32_t begin, uint32_t end,
                                             const Visit& visit) {
    const uint32_t unaligned = -reinterpret_cast<uint64_t>(row + begin) % 16 / sizeof(T);
    const uint32_t first = min(begin + unaligned, end);
    const uint32_t last = end - (end - first) % kCount;
#pragma unroll 1
    for (uint32_t place = first + kCount * threadIdx.x; place < last;
         place += kCount * kTallyThreads) {
      visit(Elements<kCount>{}, place);
    }
    const uint32_t place = begin + threadIdx.x + (begin + threadIdx.x < first ? 0 : last - first);
    if (place < end) visit(Elements<1>{}, place);
  }

  struct Sums {
    uint32_t before, total;
  };

  /// Over the block's threads.
  static __forceinline__ Sums sums_of(uint32_t own) {
    static_assert(kWarps == kWarpSize);
    __shared__ uint32_t of_warps[kWarps];
    const int lane = threadIdx.x % kWarpSize;
    const uint32_t through = sum_through_lane(own);
    __syncthreads();
    if (lane == kWarpSize - 1) of_warps[threadIdx.x / kWarpSize] = through;
    __syncthreads();
    const uint32_t earlier = lane < threadIdx.x / kWarpSize ? of_warps[lane] : 0;
    return {__reduce_add_sync(kWholeWarp, earlier) + through - own,
            __reduce_add_sync(kWholeWarp, of_warps[lane])};
  }

  /// Turns the counts into ends.
  static __forceinline__ void add_up(uint32_t start) {
    struct alignas(16) Counts {
      uint32_t at[kTalliedKeys / kTallyThreads];
    };
    Counts own = reinterpret_cast<Counts*>(tallies)[threadIdx.x];
    uint32_t sum = 0;
#pragma unroll
    for (uint32_t& count : own.at) count = sum += count;
    start += sums_of(sum).before;
#pragma unroll
    for (uint32_t& end : own.at) end += start;
    reinterpret_cast<Counts*>(tallies)[threadIdx.x] = own;
    __syncthreads();
  }

  /// The sorted elements from a place on.
  template <class Piece>
  __forceinline__ Piece from(uint32_t place) const {
    Piece piece;
    uint32_t end = 0;
    T value;
#pragma unroll
    for (T& element : piece.at) {
      if (place >= end) {
        uint32_t own = 0;
#pragma unroll
        for (int step = kTalliedKeys / 2; step > 0; step /= 2) {
          if (tallies[own + step - 1] <= place) own += step;
        }
        end = tallies[own];
        value = value_of(first_key_ + own);
      }
      element = value;
      ++place;
    }
    return piece;
  }

  static __forceinline__ T value_of(uint32_t key) {
    uint16_t bits = scalar::kSame<T, uint16_t> ? key : key ^ kSign;
    if (scalar::kIsFloating<T> && key < kSign) bits = -key;
    return __builtin_bit_cast(T, bits);
  }

  /// The two zeros share a key, as all NaNs do. Each warp takes a stretch of the row.
  __forceinline__ void copy_in_order(uint32_t key, uint32_t place) const {
    const uint32_t lane = threadIdx.x % kWarpSize;
    const uint32_t stretch = (length_ + kWarps - 1) / kWarps;
    const uint32_t begin = threadIdx.x / kWarpSize * stretch;
    const uint32_t end = min(begin + stretch, length_);
    const auto has_key = [&](uint32_t i) { return i < end && scalar::sort_key(from_[i]) == key; };
    uint32_t count = 0;
    for (uint32_t i = begin + lane; i < end; i += kWarpSize) count += has_key(i);
    place += __shfl_sync(kWholeWarp, sums_of(count).before, 0);
    for (uint32_t first = begin; first < end; first += kWarpSize) {
      const uint32_t found = __ballot_sync(kWholeWarp, has_key(first + lane));
      if (found >> lane & 1) to_[place + __popc(found & ((1U << lane) - 1))] = from_[first + lane];
      place += __popc(found);
    }
  }

  const uint32_t length_, first_key_;
  const T* const from_;
  T* const to_;
};

template <class T>
__forceinline__ void sort_by_tally(const RowSortParameters& p) {
  Tally<T>(p).run();
}

}  // namespace mlx_like::cuda

// Where a thread's elements are, and the instructions that touch operands there.
#pragma once

#include "backend/cuda/kernels/common/pack.cuh"
#include "backend/cuda/kernels/common/parameters.h"
#include "mlx_like/base/scalar_functions.h"

namespace mlx_like::cuda {

/// How an operand's elements lie along a vector. Transposed ones are dense from vector to vector.
enum Layout { kStrided, kContiguous, kBroadcast, kTransposed };

template <class Index>
__forceinline__ Index quotient(Index n, const Axis& axis) {
  if constexpr (sizeof(Index) == 4) {
    return (__umulhi(n, axis.multiplier) + n) >> axis.shift;
  } else {
    return n / axis.extent;
  }
}

template <class Variant>
struct Point {
  using Index = typename Variant::Index;

  /// Sets the coordinates from `kFirst` up to `kEnd` to those of a row-major position among them.
  template <int kFirst, int kEnd>
  __forceinline__ void unravel(const Axis* axes, Index position) {
#pragma unroll
    for (int axis = kEnd - 1; axis > kFirst; --axis) {
      const Index outer = quotient(position, axes[axis]);
      coordinates[axis] = position - outer * static_cast<Index>(axes[axis].extent);
      position = outer;
    }
    coordinates[kFirst] = position;
  }

  Index coordinates[Variant::kRank];
};

/// Several vectors of adjacent points. A vector that is not live repeats one that exists, so it is
/// safe to read, and only stores and reductions need to skip it.
template <class Variant, int kVectorCount, int kVectorWidth>
struct Tile {
  using Index = typename Variant::Index;
  using Offset = typename Variant::Offset;
  static constexpr int kVectors = kVectorCount;
  static constexpr int kWidth = kVectorWidth;
  static constexpr int kLanes = kVectors * kWidth;
  static constexpr int kLaneAxis = (Variant::kAcross ? Variant::kKeptRank : Variant::kRank) - 1;

  /// In elements, from the operand's origin.
  template <Layout kLayout>
  __forceinline__ Offset offset(int slot, int lane) const {
    Offset sum = 0;
#pragma unroll
    for (int axis = 0; axis < Variant::kRank; ++axis) {
      auto coordinate = static_cast<Offset>(points[lane / kWidth].coordinates[axis]);
      auto stride = static_cast<Offset>(p.operands[slot].strides[axis]);
      if (axis == kLaneAxis) {
        coordinate += lane % kWidth;
        if (kLayout != kStrided) stride = kLayout == kContiguous ? 1 : 0;
      }
      sum += coordinate * stride;
    }
    return sum;
  }

  template <class T, Layout kLayout>
  __forceinline__ T* address(int slot, int lane) const {
    return reinterpret_cast<T*>(p.operands[slot].origin) + offset<kLayout>(slot, lane);
  }

  const typename Variant::Parameters& p;
  Point<Variant> points[kVectors];
  /// Of each vector's first element, along the row.
  Index positions[kVectors];
  bool live[kVectors];
};

/// The type that moves this many aligned bytes in one instruction.
template <int kBytes>
using Word = scalar::Choose<
    kBytes == 16, uint4,
    scalar::Choose<kBytes == 8, uint2, scalar::Choose<kBytes == 4, uint32_t, uint16_t>>>;

template <int kWidth, class T, int N>
__forceinline__ void load_vector(Pack<T, N>& pack, int vector, const T* from) {
  const auto word = *reinterpret_cast<const Word<kWidth * sizeof(T)>*>(from);
  memcpy(reinterpret_cast<char*>(&pack) + vector * sizeof(word), &word, sizeof(word));
}

template <class T, Layout kLayout, class At>
__forceinline__ Pack<T, At::kLanes> load(const At& at, int slot) {
  if constexpr (kLayout == kContiguous && At::kWidth > 1) {
    Pack<T, At::kLanes> pack;
#pragma unroll
    for (int v = 0; v < At::kVectors; ++v) {
      load_vector<At::kWidth>(pack, v, at.template address<T, kLayout>(slot, v * At::kWidth));
    }
    return pack;
  } else if constexpr (kLayout == kTransposed) {
    constexpr int kSide = At::kWidth;
    Pack<T, At::kLanes> pack;
#pragma unroll
    for (int lane = 0; lane < kSide; ++lane) {
      load_vector<kSide>(pack, lane, at.template address<T, kStrided>(slot, lane));
    }
    return make_pack<At::kLanes>([&](int i) { return pack[i % kSide * kSide + i / kSide]; });
  } else {
    return make_pack<At::kLanes>([&](int i) { return *at.template address<T, kLayout>(slot, i); });
  }
}

template <class T, Layout kLayout, class At, int N>
__forceinline__ Pack<T, N> gather(const At& at, int slot, const Pack<int64_t, N>& shifts) {
  const auto address = [&](int i) { return at.template address<T, kLayout>(slot, i) + shifts[i]; };
  if constexpr (kLayout == kContiguous && At::kWidth > 1) {
    // Where whole rows are gathered, the shifts of a vector are one value and the compiler knows.
    bool are_vectors = true;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      are_vectors &= i % At::kWidth == 0
                         ? reinterpret_cast<uint64_t>(address(i)) % (At::kWidth * sizeof(T)) == 0
                         : shifts[i] == shifts[i - i % At::kWidth];
    }
    if (are_vectors) {
      Pack<T, N> pack;
#pragma unroll
      for (int v = 0; v < At::kVectors; ++v) {
        load_vector<At::kWidth>(pack, v, address(v * At::kWidth));
      }
      return pack;
    }
  }
  return make_pack<N>([&](int i) { return *address(i); });
}

/// A store's destination says where it goes, given the operand's own place, and whether it is made.
struct InPlace {
  static void* place(void* own) { return own; }

  bool stores = true;
};

template <Layout kLayout, class At, class T, int N, class Destination = InPlace>
__forceinline__ void store(const At& at, int slot, const Pack<T, N>& pack, Destination to = {}) {
  const auto address = [&](int lane) {
    return to.place(at.template address<T, kLayout>(slot, lane));
  };
  if constexpr (kLayout == kContiguous && At::kWidth > 1) {
#pragma unroll
    for (int v = 0; v < At::kVectors; ++v) {
      Word<At::kWidth * sizeof(T)> word;
      memcpy(&word, reinterpret_cast<const char*>(&pack) + v * sizeof(word), sizeof(word));
      auto* const place = reinterpret_cast<decltype(word)*>(address(v * At::kWidth));
      if (at.live[v] && to.stores) *place = word;
    }
  } else {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (at.live[i / At::kWidth] && to.stores) *reinterpret_cast<T*>(address(i)) = pack[i];
    }
  }
}

/// The operand's origin holds its offset in place of an address.
template <class T, class At>
__forceinline__ Pack<T, At::kLanes> iota(const At& at, int slot) {
  const auto start = reinterpret_cast<int64_t>(at.p.operands[slot].origin);
  return make_pack<At::kLanes>(
      [&](int i) { return static_cast<T>(start + at.template offset<kStrided>(slot, i)); });
}

template <class T, class At>
__forceinline__ Pack<T, At::kLanes> constant(const At& at, int slot) {
  const uint64_t bits = at.p.scalars[slot];
  T value;
  memcpy(&value, &bits, sizeof(T));
  return repeat<At::kLanes>(value);
}

/// The operand is a StatusWord.
template <class At, class T, int N>
__forceinline__ Pack<int64_t, N> check_index(const At& at, int slot, const Pack<T, N>& indices,
                                             const Pack<int64_t, N>& extents) {
  bool failed = false;
  T culprit = 0;
  const auto positions = make_pack<N>([&](int i) {
    const int64_t position = scalar::checked_index(indices[i], extents[i]);
    failed |= position < 0;
    culprit = position < 0 ? indices[i] : culprit;
    return position < 0 ? 0 : position;
  });
  if (failed) {
    auto* const status = reinterpret_cast<int64_t*>(at.p.operands[slot].origin);
    status[0] = 1;
    status[1] = static_cast<int64_t>(culprit);
  }
  return positions;
}

/// A per-row value at each of the tile's points.
template <class At, class T, int kRows>
__forceinline__ Pack<T, At::kLanes> spread(const At&, const Pack<T, kRows>& rows) {
  return make_pack<At::kLanes>([&](int i) { return rows[i % kRows]; });
}

}  // namespace mlx_like::cuda

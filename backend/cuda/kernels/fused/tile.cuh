// Where a thread's elements are, and the instructions that touch operands there.
#pragma once

#include "backend/cuda/kernels/common/division.cuh"
#include "backend/cuda/kernels/fused/vectors.cuh"
#include "mlx_like/base/scalar_functions.h"

namespace mlx_like::cuda {

/// How an operand's elements lie along a vector. Contiguous and unaligned ones are both dense, and
/// transposed ones are dense from vector to vector.
enum Layout { kStrided, kContiguous, kUnaligned, kBroadcast, kTransposed };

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
  /// Another thread has this point too, and may have stored over what this one loads.
  bool is_spare = false;
};

/// Several vectors of adjacent points. A vector that is not live repeats one that exists, so it is
/// safe to read, and only stores and reductions need to skip it. After the vectors may come an
/// edge: one element of those that a row has outside its vectors.
template <class Variant, int kVectorCount, int kVectorWidth, int kEdgeCount = 0>
struct Tile {
  using Index = typename Variant::Index;
  using Offset = typename Variant::Offset;
  static constexpr int kVectors = kVectorCount;
  static constexpr int kWidth = kVectorWidth;
  static constexpr int kEdges = kEdgeCount;
  static constexpr int kLanes = kVectors * kWidth + kEdges;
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
        if (kLayout != kStrided) stride = kLayout == kBroadcast ? 0 : 1;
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
  Point<Variant> points[kVectors + kEdges];
  /// Of each vector's first element, along the row.
  Index positions[kVectors + kEdges];
  bool live[kVectors + kEdges];
};

template <class T, Layout kLayout, class At, class Address>
__forceinline__ Pack<T, At::kLanes> load_vectors(const Address& address) {
  Pack<T, At::kLanes> pack;
#pragma unroll
  for (int v = 0; v < At::kVectors; ++v) {
    if constexpr (kLayout == kUnaligned) {
      load_unaligned_vector<At::kWidth>(pack, v, address(v * At::kWidth));
    } else {
      load_vector<At::kWidth>(pack, v, address(v * At::kWidth));
    }
  }
  if constexpr (At::kEdges == 1) pack.set(At::kLanes - 1, *address(At::kLanes - 1));
  return pack;
}

template <Layout kLayout, class At>
inline constexpr bool kMovesVectors =
    (kLayout == kContiguous || kLayout == kUnaligned) && At::kWidth > 1;

template <class T, Layout kLayout, class At>
__forceinline__ Pack<T, At::kLanes> load(const At& at, int slot) {
  const auto address = [&](int i) { return at.template address<T, kLayout>(slot, i); };
  if constexpr (kMovesVectors<kLayout, At>) {
    return load_vectors<T, kLayout, At>(address);
  } else if constexpr (kLayout == kTransposed) {
    constexpr int kSide = At::kWidth;
    Pack<T, At::kLanes> pack;
#pragma unroll
    for (int lane = 0; lane < kSide; ++lane) {
      load_vector<kSide>(pack, lane, at.template address<T, kStrided>(slot, lane));
    }
    return make_pack<At::kLanes>([&](int i) { return pack[i % kSide * kSide + i / kSide]; });
  } else {
    return make_pack<At::kLanes>([&](int i) { return *address(i); });
  }
}

template <class T, Layout kLayout, class At, int N>
__forceinline__ Pack<T, N> gather(const At& at, int slot, const Pack<int64_t, N>& shifts) {
  const auto address = [&](int i) { return at.template address<T, kLayout>(slot, i) + shifts[i]; };
  if constexpr (kMovesVectors<kLayout, At>) {
    // Where whole rows are gathered, the shifts of a vector are one value and the compiler knows.
    bool are_vectors = true;
#pragma unroll
    for (int i = 0; i < At::kVectors * At::kWidth; ++i) {
      if (i % At::kWidth != 0) {
        are_vectors &= shifts[i] == shifts[i - i % At::kWidth];
      } else if (kLayout == kContiguous) {
        are_vectors &= reinterpret_cast<uint64_t>(address(i)) % (At::kWidth * sizeof(T)) == 0;
      }
    }
    if (are_vectors) return load_vectors<T, kLayout, At>(address);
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
  const bool stores = to.stores && !at.points[0].is_spare;
  if constexpr (kLayout == kContiguous && At::kWidth > 1) {
#pragma unroll
    for (int v = 0; v < At::kVectors; ++v) {
      Word<At::kWidth * sizeof(T)> word;
      memcpy(&word, reinterpret_cast<const char*>(&pack) + v * sizeof(word), sizeof(word));
      auto* const place = reinterpret_cast<decltype(word)*>(address(v * At::kWidth));
      if (at.live[v] && stores) *place = word;
    }
    if constexpr (At::kEdges == 1) {
      if (at.live[At::kVectors] && stores) *reinterpret_cast<T*>(address(N - 1)) = pack[N - 1];
    }
  } else {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (at.live[i / At::kWidth] && stores) *reinterpret_cast<T*>(address(i)) = pack[i];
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
    // In an epilogue, a vector that is not live has sums that mean nothing.
    const bool is_bad = position < 0 && at.live[i / At::kWidth];
    failed |= is_bad;
    culprit = is_bad ? indices[i] : culprit;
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

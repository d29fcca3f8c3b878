// The running result of a reduction, in one thread.
#pragma once

#include "backend/cuda/kernels/common/pack.cuh"
#include "mlx_like/base/scalar_reductions.h"

namespace mlx_like::cuda {

/// What the elements seen so far reduce to.
template <class Reduction, class T>
struct Partial {
  static Partial empty() { return {Reduction::template identity<T>()}; }
  static Partial of(T element, uint32_t /*position*/) { return {element}; }
  void merge(const Partial& other) { value = Reduction::combine(value, other.value); }
  T result() const { return value; }

  T value;
};

/// One instruction in place of three.
template <>
inline void Partial<scalar::Max, float>::merge(const Partial& other) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(other.value));
}

template <bool kLargest, class T>
struct Partial<scalar::ArgExtreme<kLargest>, T> {
  using Reduction = scalar::ArgExtreme<kLargest>;

  static Partial empty() { return {Reduction::template identity<T>(), scalar::kNoPosition}; }
  static Partial of(T element, uint32_t position) { return {element, position}; }
  void merge(const Partial& other) {
    const bool better = Reduction::is_better(other.value, other.position, value, position);
    value = better ? other.value : value;
    position = better ? other.position : position;
  }
  uint32_t result() const { return position; }

  T value;
  uint32_t position;
};

/// One Partial for each of the rows that the thread reduces side by side.
template <class Reduction, class T, int kRows>
struct Running {
  using Row = Partial<Reduction, T>;

  __forceinline__ static Running empty() {
    Running running;
#pragma unroll
    for (int r = 0; r < kRows; ++r) running.rows[r] = Row::empty();
    return running;
  }

  template <class At, int N>
  __forceinline__ void add(const At& at, const Pack<T, N>& values) {
#pragma unroll
    for (int v = 0; v < At::kVectors; ++v) {
      // Reducing a vector on its own first shortens the chain of dependent steps, and of roundings.
      Running vector;
#pragma unroll
      for (int i = 0; i < At::kWidth; ++i) {
        const Row element = Row::of(values[v * At::kWidth + i], at.positions[v] + i / kRows);
        if (i < kRows) {
          vector.rows[i] = element;
        } else {
          vector.rows[0].merge(element);
        }
      }
      // A branch here would let the compiler sink the vector's load into it, behind the others'
      // use.
#pragma unroll
      for (int r = 0; r < kRows; ++r) rows[r].merge(at.live[v] ? vector.rows[r] : Row::empty());
    }
    if constexpr (At::kEdges == 1) {
      const Row edge = Row::of(values[N - 1], at.positions[At::kVectors]);
      rows[0].merge(at.live[At::kVectors] ? edge : Row::empty());
    }
  }

  /// For a sum, in one instruction for each element.
  template <class At, int N>
  __forceinline__ void add_products(const At& at, const Pack<float, N>& a,
                                    const Pack<float, N>& b) {
#pragma unroll
    for (int v = 0; v < At::kVectors + At::kEdges; ++v) {
      Running next = *this;
#pragma unroll
      for (int i = v * At::kWidth; i < (v + 1) * At::kWidth && i < N; ++i) {
        float& sum = next.rows[i % kRows].value;
        sum = fmaf(a[i], b[i], kRows == 1 && i % At::kWidth == 0 ? -0.0F : sum);
      }
      if constexpr (kRows == 1) next.merge(*this);
#pragma unroll
      for (int r = 0; r < kRows; ++r) rows[r] = at.live[v] ? next.rows[r] : rows[r];
    }
  }

  __forceinline__ void merge(const Running& other) {
#pragma unroll
    for (int r = 0; r < kRows; ++r) rows[r].merge(other.rows[r]);
  }

  /// What the thread of this warp whose lane differs in the given bit holds.
  __forceinline__ Running of_partner(uint32_t bit) const {
    uint32_t words[(sizeof(rows) + 3) / 4] = {};
    memcpy(words, rows, sizeof(rows));
#pragma unroll
    for (uint32_t& word : words) word = __shfl_xor_sync(0xFFFFFFFF, word, bit);
    Running partner;
    memcpy(partner.rows, words, sizeof(rows));
    return partner;
  }

  __forceinline__ auto result() const {
    return make_pack<kRows>([&](int r) { return rows[r].result(); });
  }

  Row rows[kRows];
};

/// Two Runnings as one, so that they share their barriers and wait for their shuffles together.
template <class A, class B>
struct Both {
  __forceinline__ static Both empty() { return {A::empty(), B::empty()}; }
  __forceinline__ void merge(const Both& other) {
    a.merge(other.a);
    b.merge(other.b);
  }
  __forceinline__ Both of_partner(uint32_t bit) const {
    return {a.of_partner(bit), b.of_partner(bit)};
  }

  A a;
  B b;
};

/// For a team that has its whole row.
template <class A, class B>
__forceinline__ void finish_both(const auto& team, A& a, B& b) {
  Both<A, B> both{a, b};
  team.finish(both, 0);
  a = both.a;
  b = both.b;
}

}  // namespace mlx_like::cuda

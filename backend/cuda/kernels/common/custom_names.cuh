// The templates that a `cuda_kernel` has under MLX. Only a kernel that names one includes this.
#pragma once

#include <cuda/std/limits>

namespace mlx_like::predefined {

/// A float's `min` and `max` are the infinities.
template <class T>
struct Limits {
  using Standard = ::cuda::std::numeric_limits<T>;

  static constexpr T finite_max() { return Standard::max(); }
  static constexpr T finite_min() { return Standard::lowest(); }
  static constexpr T max() { return Standard::has_infinity ? Standard::infinity() : finite_max(); }
  static constexpr T min() { return Standard::has_infinity ? T(-INFINITY) : finite_min(); }
};

/// Elements that one instruction loads or stores.
template <class T, int N>
struct alignas(sizeof(T) * N) AlignedVector {
  T& operator[](int i) { return val[i]; }
  const T& operator[](int i) const { return val[i]; }

  T val[N];
};

// These take run number `index` of N elements, and leave out what lies past `size` elements.

template <int N, class T>
AlignedVector<T, N> load_vector(const T* elements, size_t index, size_t size = ~size_t{0},
                                T padding = T()) {
  const T* first = elements + index * N;
  if (size_t(first) % sizeof(AlignedVector<T, N>) == 0 && (index + 1) * N <= size) {
    return *reinterpret_cast<const AlignedVector<T, N>*>(first);
  }
  AlignedVector<T, N> run;
#pragma unroll
  for (int i = 0; i < N; ++i) run[i] = index * N + i < size ? first[i] : padding;
  return run;
}

template <int N, class T>
void store_vector(T* elements, size_t index, const AlignedVector<T, N>& run,
                  size_t size = ~size_t{0}) {
  T* first = elements + index * N;
  if (size_t(first) % sizeof(run) == 0 && (index + 1) * N <= size) {
    *reinterpret_cast<AlignedVector<T, N>*>(first) = run;
    return;
  }
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (index * N + i < size) first[i] = run[i];
  }
}

}  // namespace mlx_like::predefined

// Metal's geometric functions.
#pragma once

#include "backend/cuda/kernels/metal/math.cuh"

namespace mlx_like::msl::metal {

template <class T, int N, bool kPackedA, bool kPackedB>
constexpr T dot(vec<T, N, kPackedA> a, vec<T, N, kPackedB> b) {
  using W = internal::Wide<T>;
  W sum = W(a[0]) * W(b[0]);
#pragma unroll
  for (int i = 1; i < N; ++i) sum += W(a[i]) * W(b[i]);
  return T(sum);
}

template <class T, bool kPackedA, bool kPackedB>
constexpr vec<T, 3> cross(vec<T, 3, kPackedA> a, vec<T, 3, kPackedB> b) {
  return {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
}

template <internal::Vector V>
constexpr auto length_squared(V v) {
  return dot(v, v);
}

template <internal::Vector V>
auto length(V v) {
  return sqrt(length_squared(v));
}

template <internal::Vector A, internal::Vector B>
constexpr auto distance_squared(A a, B b) {
  return length_squared(a - b);
}

template <internal::Vector A, internal::Vector B>
auto distance(A a, B b) {
  return length(a - b);
}

template <internal::Vector V>
auto normalize(V v) {
  return v * rsqrt(length_squared(v));
}

template <internal::Vector V>
constexpr V faceforward(V normal, V incident, V reference) {
  return dot(reference, incident) < 0 ? normal : V(-normal);
}

template <internal::Vector V>
constexpr V reflect(V incident, V normal) {
  return incident - 2 * dot(normal, incident) * normal;
}

template <internal::Vector V>
V refract(V incident, V normal, internal::ElementOf<V> ratio) {
  const auto cosine = dot(normal, incident);
  const auto rest = 1 - ratio * ratio * (1 - cosine * cosine);
  return rest < 0 ? V(0) : V(ratio * incident - (ratio * cosine + sqrt(rest)) * normal);
}

}  // namespace mlx_like::msl::metal

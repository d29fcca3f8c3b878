// Metal's vectors, and the way from a function of scalars to one of vectors.
// Vectors are passed by value, so that one in memory is read by a single instruction.
#pragma once

#include "backend/cuda/kernels/metal/scalars.cuh"

namespace mlx_like::msl {
namespace metal {

template <class T, int N, bool kPacked = false>
struct vec;

}  // namespace metal

namespace internal {

/// A scalar has no components.
template <class T>
struct Parts {
  using Element = T;
  static constexpr int kCount = 0;
};
template <class T, int N, bool kPacked>
struct Parts<vec<T, N, kPacked>> {
  using Element = T;
  static constexpr int kCount = N;
};

template <class T>
concept Vector = Parts<T>::kCount >
0;
template <class T>
concept Value = Scalar<T> || Vector<T>;
template <class T>
using ElementOf = typename Parts<T>::Element;

template <class T>
constexpr ElementOf<T> component(const T& value, int i) {
  if constexpr (Vector<T>) {
    return value[i];
  } else {
    return value;
  }
}

// clang-format off
template <class T, int N> struct Components { T all[N]; };
template <class T> struct Components<T, 2> { union { T x, r; }; union { T y, g; }; };
template <class T> struct Components<T, 3> : Components<T, 2> { union { T z, b; }; };
template <class T> struct Components<T, 4> : Components<T, 3> { union { T w, a; }; };
// clang-format on

/// Metal's, unless the launch has found an input that a load of a whole vector would fault on.
template <class T, int N, bool kPacked>
constexpr size_t kAlignment =
#ifdef MLX_LIKE_UNALIGNED_INPUTS
    alignof(T);
#else
    kPacked ? alignof(T) : sizeof(T) * (N == 3 ? 4 : N);
#endif

/// What gives a vector of three the size of four.
template <class T, int N, bool kPacked>
using Storage = Components<T, N == 3 && !kPacked ? 4 : N>;

/// The components of a vector that `v.zx` names on the left of an assignment.
template <class V, int... kIndices>
struct Selection {
  using Result = vec<ElementOf<V>, sizeof...(kIndices)>;

  constexpr Result operator=(Result value) const {
    int i = 0;
    (whole.set(kIndices, value[i++]), ...);
    return value;
  }
#define MLX_LIKE_UPDATE(op)                             \
  constexpr Result operator op##=(Result value) const { \
    return *this = Result(whole[kIndices]...) op value; \
  }
  // clang-format off
  MLX_LIKE_UPDATE(+) MLX_LIKE_UPDATE(-) MLX_LIKE_UPDATE(*) MLX_LIKE_UPDATE(/) MLX_LIKE_UPDATE(%)
  MLX_LIKE_UPDATE(&) MLX_LIKE_UPDATE(|) MLX_LIKE_UPDATE(^) MLX_LIKE_UPDATE(<<) MLX_LIKE_UPDATE(>>)
#undef MLX_LIKE_UPDATE

  V& whole;
  // clang-format on
};

}  // namespace internal

namespace metal {

template <class T, int N, bool kPacked>
struct alignas(internal::kAlignment<T, N, kPacked>) vec : internal::Storage<T, N, kPacked> {
  vec() = default;

  template <internal::Scalar U>
  constexpr vec(U value) : internal::Storage<T, N, kPacked>{} {
#pragma unroll
    for (int i = 0; i < N; ++i) set(i, T(value));
  }

  template <class U, bool kOtherPacked>
  constexpr explicit(!is_same_v<T, U>) vec(vec<U, N, kOtherPacked> other)
      : internal::Storage<T, N, kPacked>{} {
    append(0, other);
  }

  /// From scalars and shorter vectors.
  template <internal::Value A, internal::Value B, internal::Value... Rest>
  constexpr vec(const A& first, const B& second, const Rest&... rest)
      : internal::Storage<T, N, kPacked>{} {
    static_assert((kWidth<A> + kWidth<B> + ... + kWidth<Rest>) == N, "wrong count of components");
    int next = append(append(0, first), second);
    ((next = append(next, rest)), ...);
  }

  constexpr const T& operator[](int i) const {
    if constexpr (N > 4) {
      return this->all[i];
    } else {
      if (!__builtin_is_constant_evaluated()) return reinterpret_cast<const T*>(this)[i];
      if constexpr (N > 2) {
        if (i == 2) return this->z;
      }
      if constexpr (N > 3) {
        if (i == 3) return this->w;
      }
      return i == 0 ? this->x : this->y;
    }
  }
  constexpr T& operator[](int i) { return const_cast<T&>(static_cast<const vec&>(*this)[i]); }
  constexpr void set(int i, T value) { (*this)[i] = value; }

  // The user's `v.zx` is rewritten to one of these two.
  template <int... kIndices>
  constexpr vec<T, sizeof...(kIndices)> _read() const {
    static_assert(((kIndices < N) && ...), "the vector has no such component");
    return {(*this)[kIndices]...};
  }
  template <int... kIndices>
  constexpr internal::Selection<vec, kIndices...> _write() {
    static_assert(((kIndices < N) && ...), "the vector has no such component");
    return {*this};
  }

 private:
  template <class U>
  static constexpr int kWidth = internal::Vector<U> ? internal::Parts<U>::kCount : 1;

  template <class U>
  constexpr int append(int at, const U& part) {
#pragma unroll
    for (int i = 0; i < kWidth<U>; ++i) set(at + i, T(internal::component(part, i)));
    return at + kWidth<U>;
  }
};

template <class T, int N>
using packed_vec = vec<T, N, true>;

}  // namespace metal

#define MLX_LIKE_VECTORS(name, T)            \
  using name##2 = vec<T, 2>;                 \
  using name##3 = vec<T, 3>;                 \
  using name##4 = vec<T, 4>;                 \
  using packed_##name##2 = packed_vec<T, 2>; \
  using packed_##name##3 = packed_vec<T, 3>; \
  using packed_##name##4 = packed_vec<T, 4>;
MLX_LIKE_VECTORS(bool, bool)
MLX_LIKE_VECTORS(char, signed char)
MLX_LIKE_VECTORS(uchar, uchar)
MLX_LIKE_VECTORS(short, short)
MLX_LIKE_VECTORS(ushort, ushort)
MLX_LIKE_VECTORS(int, int)
MLX_LIKE_VECTORS(uint, uint)
MLX_LIKE_VECTORS(long, long)
MLX_LIKE_VECTORS(ulong, ulong)
MLX_LIKE_VECTORS(half, half)
MLX_LIKE_VECTORS(bfloat, bfloat)
MLX_LIKE_VECTORS(float, float)
#undef MLX_LIKE_VECTORS

namespace internal {

/// The type that operands meet in: that of the first vector, or else the scalars' common one.
template <class... Operands>
struct Meeting : Common<Operands...> {};
template <class A, class... Rest>
requires(Vector<A> || ... || Vector<Rest>) struct Meeting<A, Rest...>
    : conditional_t<Vector<A>, type_identity<A>, Meeting<Rest..., A>> {
};

template <class... Operands>
using CommonElement = ElementOf<typename Meeting<Operands...>::type>;

/// Calls `function` with scalars, or with each component of vectors, among which a scalar repeats.
template <class Function, class... Operands>
constexpr auto each_component(Function function, const Operands&... operands) {
  constexpr int kCount = Parts<typename Meeting<Operands...>::type>::kCount;
  if constexpr (kCount == 0) {
    return function(operands...);
  } else {
    static_assert(((!Vector<Operands> || Parts<Operands>::kCount == kCount) && ...),
                  "the vectors differ in length");
    vec<decltype(function(component(operands, 0)...)), kCount> result{};
#pragma unroll
    for (int i = 0; i < kCount; ++i) result[i] = function(component(operands, i)...);
    return result;
  }
}

template <class A, class B>
concept VectorOperands = (Vector<A> && Value<B>) || (Scalar<A> && Vector<B>);

}  // namespace internal

namespace metal {

#define MLX_LIKE_BINARY(op, Result)                                                 \
  template <class A, class B>                                                       \
  requires internal::VectorOperands<A, B>                                           \
  constexpr auto operator op(A a, B b) {                                            \
    using T = internal::CommonElement<A, B>;                                        \
    return internal::each_component([](T x, T y) { return Result(x op y); }, a, b); \
  }
#define MLX_LIKE_ARITHMETIC(op)                    \
  MLX_LIKE_BINARY(op, T)                           \
  template <internal::Vector A, internal::Value B> \
  constexpr A& operator op##=(A& a, B b) {         \
    return a = a op b;                             \
  }
#define MLX_LIKE_UNARY(op, Result)                                        \
  template <internal::Vector A>                                           \
  constexpr auto operator op(A a) {                                       \
    using T = internal::ElementOf<A>;                                     \
    return internal::each_component([](T x) { return Result(op x); }, a); \
  }
// clang-format off
MLX_LIKE_ARITHMETIC(+) MLX_LIKE_ARITHMETIC(-) MLX_LIKE_ARITHMETIC(*) MLX_LIKE_ARITHMETIC(/)
MLX_LIKE_ARITHMETIC(%) MLX_LIKE_ARITHMETIC(&) MLX_LIKE_ARITHMETIC(|) MLX_LIKE_ARITHMETIC(^)
MLX_LIKE_ARITHMETIC(<<) MLX_LIKE_ARITHMETIC(>>)
MLX_LIKE_BINARY(==, bool) MLX_LIKE_BINARY(!=, bool) MLX_LIKE_BINARY(<, bool)
MLX_LIKE_BINARY(<=, bool) MLX_LIKE_BINARY(>, bool) MLX_LIKE_BINARY(>=, bool)
MLX_LIKE_BINARY(&&, bool) MLX_LIKE_BINARY(||, bool)
MLX_LIKE_UNARY(+, T) MLX_LIKE_UNARY(-, T) MLX_LIKE_UNARY(~, T) MLX_LIKE_UNARY(!, bool)
#undef MLX_LIKE_BINARY
#undef MLX_LIKE_ARITHMETIC
#undef MLX_LIKE_UNARY

#define MLX_LIKE_STEP(twice, op)                                  \
  template <internal::Value A> requires(__is_class(A))            \
  constexpr A& operator twice(A& a) { return a op 1; }            \
  template <internal::Value A> requires(__is_class(A))            \
  constexpr A operator twice(A& a, int) { const A old = a; a op 1; return old; }
MLX_LIKE_STEP(++, +=) MLX_LIKE_STEP(--, -=)
#undef MLX_LIKE_STEP

template <internal::Value A>
constexpr bool any(const A& a) {
  // clang-format on
  bool found = bool(internal::component(a, 0));
#pragma unroll
  for (int i = 1; i < internal::Parts<A>::kCount; ++i) found |= bool(internal::component(a, i));
  return found;
}

template <internal::Value A>
constexpr bool all(const A& a) {
  return !any(!a);
}

template <internal::Value A, internal::Value B, internal::Value C>
constexpr auto select(A if_false, B if_true, C condition) {
  using T = internal::CommonElement<A, B>;
  return internal::each_component([](T x, T y, bool c) { return c ? y : x; }, if_false, if_true,
                                  condition);
}

}  // namespace metal
}  // namespace mlx_like::msl

// Metal's atomics, in device and threadgroup memory, for every scalar type.
#pragma once

#include "backend/cuda/kernels/metal/math.cuh"
#include "backend/cuda/kernels/metal/threads.cuh"

namespace mlx_like::msl {
namespace metal {

template <class T>
struct atomic {
  T value;
};

using atomic_bool = atomic<bool>;
using atomic_int = atomic<int>;
using atomic_uint = atomic<uint>;
using atomic_ulong = atomic<ulong>;
using atomic_float = atomic<float>;

/// Metal's operations are all relaxed, and only its fence takes the other order.
enum memory_order { memory_order_relaxed, memory_order_seq_cst };
enum thread_scope {
  thread_scope_thread,
  thread_scope_simdgroup,
  thread_scope_threadgroup,
  thread_scope_device,
};

__forceinline__ void atomic_thread_fence(mem_flags, memory_order order,
                                         thread_scope scope = thread_scope_device) {
  if (order == memory_order_relaxed) return;
  scope == thread_scope_device ? __threadfence() : __threadfence_block();
}

}  // namespace metal

namespace internal {

/// Replaces the value by `change` of it, and returns the old one. A value of under four bytes is
/// swapped as a part of its word.
template <class T, class Change>
__forceinline__ T update(volatile atomic<T>* object, Change change) {
  using Word = conditional_t<sizeof(T) == 8, unsigned long long, uint>;
  using Bits = make_unsigned_t<T>;
  const uint skipped = reinterpret_cast<ulong>(object) % sizeof(Word);
  auto* word = reinterpret_cast<Word*>((char*)object - skipped);
  Word seen = *static_cast<volatile Word*>(word);
  while (true) {
    const Bits old = Bits(seen >> 8 * skipped);
    const Bits flips = old ^ as_type<Bits>(T(change(as_type<T>(old))));
    const Word found = atomicCAS(word, seen, seen ^ Word(flips) << 8 * skipped);
    if (found == seen) return as_type<T>(old);
    seen = found;
  }
}

}  // namespace internal

namespace metal {

template <class T>
__forceinline__ T atomic_load_explicit(const volatile atomic<T>* object, memory_order) {
  using Bits = make_unsigned_t<T>;
  return as_type<T>(Bits(*reinterpret_cast<const volatile Bits*>(object)));
}

template <class T, class U>
__forceinline__ void atomic_store_explicit(volatile atomic<T>* object, U value, memory_order) {
  using Bits = make_unsigned_t<T>;
  *reinterpret_cast<volatile Bits*>(object) = as_type<Bits>(T(value));
}

template <class T, class U>
__forceinline__ bool atomic_compare_exchange_weak_explicit(volatile atomic<T>* object, T* expected,
                                                           U desired, memory_order, memory_order) {
  using Bits = make_unsigned_t<T>;
  const Bits wanted = as_type<Bits>(*expected);
  *expected = internal::update(
      object, [=](T old) { return as_type<Bits>(old) == wanted ? T(desired) : old; });
  return as_type<Bits>(*expected) == wanted;
}

// CUDA has an instruction for some types, and the others go through `update`.
#define MLX_LIKE_ATOMIC(name, instruction, ...)                               \
  template <class T, class U>                                                 \
  __forceinline__ T name(volatile atomic<T>* object, U given, memory_order) { \
    const T operand = T(given);                                               \
    if constexpr (requires { ::instruction((T*)object, operand); }) {         \
      return ::instruction((T*)object, operand);                              \
    } else {                                                                  \
      return internal::update(object, [=](T old) { return __VA_ARGS__; });    \
    }                                                                         \
  }
// clang-format off
MLX_LIKE_ATOMIC(atomic_exchange_explicit, atomicExch, operand)
MLX_LIKE_ATOMIC(atomic_fetch_add_explicit, atomicAdd, old + operand)
MLX_LIKE_ATOMIC(atomic_fetch_sub_explicit, atomicSub, old - operand)
MLX_LIKE_ATOMIC(atomic_fetch_max_explicit, atomicMax, max(old, operand))
MLX_LIKE_ATOMIC(atomic_fetch_min_explicit, atomicMin, min(old, operand))
MLX_LIKE_ATOMIC(atomic_fetch_and_explicit, atomicAnd, old & operand)
MLX_LIKE_ATOMIC(atomic_fetch_or_explicit, atomicOr, old | operand)
MLX_LIKE_ATOMIC(atomic_fetch_xor_explicit, atomicXor, old ^ operand)
MLX_LIKE_ATOMIC(atomic_max_explicit, atomicMax, max(old, operand))
MLX_LIKE_ATOMIC(atomic_min_explicit, atomicMin, min(old, operand))
// clang-format on
#undef MLX_LIKE_ATOMIC

}  // namespace metal
}  // namespace mlx_like::msl

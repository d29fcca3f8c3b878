// Metal's 8 x 8 matrices, which a SIMD-group holds together. All of its threads must make each
// call.
//
// Each thread has two neighbours in a row. Kernels reach them through thread_elements() and count
// on which they are on Apple's GPUs, so that is the layout here. Products move the operands by
// shuffles and sum in float, since tensor cores would round float operands.
#pragma once

#include "backend/cuda/kernels/metal/simd_group.cuh"

namespace mlx_like::msl {
namespace internal {

// From its lowest bit up, a lane's index gives the column's 2, the row's 1 and 2, the column's 4
// and the row's 4.
constexpr uint matrix_row(uint lane) { return (lane >> 1 & 3) | (lane >> 2 & 4); }
constexpr uint matrix_column(uint lane) { return (lane << 1 & 2) | (lane >> 1 & 4); }
constexpr uint matrix_lane(uint row, uint column) {
  return (row & 3) << 1 | (row & 4) << 2 | (column & 2) >> 1 | (column & 4) << 1;
}

/// Where this thread's element number `i` lies in memory.
__forceinline__ ulong matrix_offset(int i, ulong row_stride, ulong2 origin, bool transposed) {
  const uint row = matrix_row(lane_index());
  const uint column = matrix_column(lane_index()) + i;
  return (origin.y + (transposed ? column : row)) * row_stride + origin.x +
         (transposed ? row : column);
}

}  // namespace internal

namespace metal {

template <class T, int kColumns = 8, int kRows = kColumns>
struct simdgroup_matrix {
  static_assert(kColumns == 8 && kRows == 8, "a simdgroup_matrix must be 8 x 8");

  simdgroup_matrix() = default;

  template <internal::Scalar U>
  __forceinline__ explicit simdgroup_matrix(U diagonal) {
    const uint lane = internal::lane_index();
    const uint place = internal::matrix_row(lane) - internal::matrix_column(lane);
    elements_ = {place == 0 ? T(diagonal) : T(0), place == 1 ? T(diagonal) : T(0)};
  }

  vec<T, 2>& thread_elements() { return elements_; }
  const vec<T, 2>& thread_elements() const { return elements_; }

 private:
  vec<T, 2> elements_;
};

using simdgroup_half8x8 = simdgroup_matrix<half>;
using simdgroup_bfloat8x8 = simdgroup_matrix<bfloat>;
using simdgroup_float8x8 = simdgroup_matrix<float>;

template <class T, int kColumns = 8, int kRows = kColumns>
__forceinline__ simdgroup_matrix<T, kColumns, kRows> make_filled_simdgroup_matrix(T value) {
  simdgroup_matrix<T, kColumns, kRows> filled;
  filled.thread_elements() = value;
  return filled;
}

// Apple's threads run in step, so kernels put no barrier between these two and their own accesses.

template <class T>
__forceinline__ void simdgroup_load(simdgroup_matrix<T>& to, const T* from, ulong row_stride = 8,
                                    ulong2 origin = 0, bool transposed = false) {
  __syncwarp();
  to.thread_elements() = {from[internal::matrix_offset(0, row_stride, origin, transposed)],
                          from[internal::matrix_offset(1, row_stride, origin, transposed)]};
  __syncwarp();
}

template <class T>
__forceinline__ void simdgroup_store(simdgroup_matrix<T> from, T* to, ulong row_stride = 8,
                                     ulong2 origin = 0, bool transposed = false) {
  __syncwarp();
  to[internal::matrix_offset(0, row_stride, origin, transposed)] = from.thread_elements().x;
  to[internal::matrix_offset(1, row_stride, origin, transposed)] = from.thread_elements().y;
  __syncwarp();
}

template <class D, class A, class B, class C>
__forceinline__ void simdgroup_multiply_accumulate(simdgroup_matrix<D>& result,
                                                   simdgroup_matrix<A> a, simdgroup_matrix<B> b,
                                                   simdgroup_matrix<C> addend) {
  const auto pair_at = [](auto matrix, uint row, uint column) {
    return float2(internal::from_lane(internal::kWholeWarp, matrix.thread_elements(),
                                      internal::matrix_lane(row, column)));
  };
  const uint row = internal::matrix_row(internal::lane_index());
  const uint column = internal::matrix_column(internal::lane_index());
  float2 sum(addend.thread_elements());
#pragma unroll
  for (uint k = 0; k < 8; k += 2) {
    const float2 left = pair_at(a, row, k);
    sum = fma(left.x, pair_at(b, k, column), sum);
    sum = fma(left.y, pair_at(b, k + 1, column), sum);
  }
  result.thread_elements() = vec<D, 2>(sum);
}

template <class D, class A, class B>
__forceinline__ void simdgroup_multiply(simdgroup_matrix<D>& result, simdgroup_matrix<A> a,
                                        simdgroup_matrix<B> b) {
  simdgroup_multiply_accumulate(result, a, b, make_filled_simdgroup_matrix(0.0f));
}

template <class T>
__forceinline__ simdgroup_matrix<T> operator*(simdgroup_matrix<T> a, simdgroup_matrix<T> b) {
  simdgroup_multiply(a, a, b);
  return a;
}

}  // namespace metal
}  // namespace mlx_like::msl

// What prepares the operands of cuFFT and cuSOLVER, and completes their results. Matrices are
// column-major. Each function does one item.
#pragma once

#include "backend/cuda/kernels/algebra/parameters.h"
#include "mlx_like/base/scalar_functions.h"

namespace mlx_like::cuda {

template <class T>
__forceinline__ T conjugated(T value) {
  if constexpr (scalar::kIsComplex<T>) {
    return scalar::conjugate(value);
  } else {
    return value;
  }
}

/// Copies half spectra. Where one holds both a bin and its mirror image, cuFFT's result is
/// undefined unless they are conjugates, so this makes them so.
template <class T>
__forceinline__ void copy_spectrum(const SpectrumParameters& p, int64_t item) {
  const int64_t bins = p.length / 2 + 1;
  const int64_t line = item / bins;
  const int64_t bin = item - line * bins;
  T value = p.from[item];
  if (bin == 0 || 2 * bin == p.length) {
    const int64_t row = line % p.rows;
    const int64_t plane = line / p.rows % p.planes;
    const int64_t other =
        line + ((p.planes - plane) % p.planes - plane) * p.rows + (p.rows - row) % p.rows - row;
    const T mirror = p.from[other * bins + bin];
    value = {(value.real() + mirror.real()) / 2,
             other == line ? 0 : (value.imag() - mirror.imag()) / 2};
  }
  p.to[item] = value;
}

template <class T>
__forceinline__ void list_address(const AddressParameters& p, int64_t item) {
  p.addresses[item] = p.first + item * p.step;
}

/// After a zero pivot, cuBLAS's batched LU gives factors of another matrix. This makes them anew.
template <class T>
__forceinline__ void factorise_singular(const EliminationParameters& p, int64_t item) {
  using namespace scalar;
  const int64_t matrix = item / kAlgebraThreads;
  if (p.zero_pivots[matrix] == 0) return;
  const int n = static_cast<int>(p.n);
  const auto share_out = [](int count, const auto& visit) {
    __syncthreads();
    for (int i = threadIdx.x; i < count; i += kAlgebraThreads) visit(i);
    __syncthreads();
  };
  const T* const given = static_cast<const T*>(p.matrices) + matrix * n * n;
  T* const a = static_cast<T*>(p.factors) + matrix * n * n;
  share_out(n * n, [&](int i) { a[i] = given[i]; });
  for (int k = 0; k < n; ++k) {
    T* const column = a + k * n;
    int largest = k;
    for (int row = k + 1; row < n; ++row) {
      if (scalar::abs(column[row]) > scalar::abs(column[largest])) largest = row;
    }
    if (threadIdx.x == 0) p.swaps[matrix * n + k] = largest + 1;
    const T pivot = column[largest];
    if (scalar::abs(pivot) == 0) continue;
    share_out(n, [&](int i) {
      const T upper = a[i * n + k];
      a[i * n + k] = a[i * n + largest];
      a[i * n + largest] = upper;
    });
    const int rest = n - k - 1;
    share_out(rest, [&](int i) { column[k + 1 + i] = divide(column[k + 1 + i], pivot); });
    share_out(rest * rest, [&](int i) {
      T* const later = column + (1 + i / rest) * n;
      const int row = k + 1 + i % rest;
      later[row] = subtract(later[row], multiply(column[row], later[k]));
    });
  }
}

/// Follows a row back through the swaps. A pivot among NaN may be any number.
template <class T>
__forceinline__ void order_row(const RowOrderParameters& p, int64_t item) {
  const int* const swaps = p.swaps + item / p.m * p.k;
  int row = static_cast<int>(item % p.m);
  for (int i = static_cast<int>(p.k) - 1; i >= 0; --i) {
    const int other = swaps[i] > 0 && swaps[i] <= p.m ? swaps[i] - 1 : i;
    row = row == i ? other : row == other ? i : row;
  }
  p.order[item] = row;
}

/// Applies the reflections I − scale v vᴴ to a column of the identity. Each v starts with a one on
/// the diagonal, and goes on below it in `packed`.
template <class T>
__forceinline__ void reflect_column(const ReflectionParameters& p, int64_t item) {
  using namespace scalar;
  const int64_t matrix = item / p.k;
  const int own = static_cast<int>(item % p.k);
  T* const column = static_cast<T*>(p.q) + item * p.m;
  for (int row = 0; row < p.m; ++row) column[row] = T(row == own ? 1.0F : 0.0F);
  for (int i = own; i >= 0; --i) {
    const T* const v = static_cast<const T*>(p.packed) + (matrix * p.n + i) * p.m;
    T share = column[i];
    for (int row = i + 1; row < p.m; ++row) {
      share = add(share, multiply(conjugated(v[row]), column[row]));
    }
    share = multiply(share, static_cast<const T*>(p.scales)[matrix * p.k + i]);
    column[i] = subtract(column[i], share);
    for (int row = i + 1; row < p.m; ++row) {
      column[row] = subtract(column[row], multiply(share, v[row]));
    }
  }
}

template <class T>
__forceinline__ void place_vectors(const SingularVectorParameters& p, int64_t item) {
  const int64_t matrix = item / (p.m * p.kept);
  const int64_t place = item % (p.m * p.kept);
  static_cast<T*>(p.kept_u)[item] = static_cast<const T*>(p.u)[matrix * p.m * p.m + place];
  if (place >= p.n * p.n) return;
  const int64_t start = matrix * p.n * p.n;
  const T mirror = static_cast<const T*>(p.v)[start + place % p.n * p.n + place / p.n];
  static_cast<T*>(p.adjoint_v)[start + place] = conjugated(mirror);
}

/// A conjugate pair of vectors comes as its real and its imaginary part, in adjacent columns.
template <class T>
__forceinline__ void unpack_eigen(const EigenParameters& p, int64_t item) {
  const auto number = [](T real, T imaginary) {
    return complex64_t(static_cast<float>(real), static_cast<float>(imaginary));
  };
  const T* const parts = static_cast<const T*>(p.parts);
  if (item < p.n) p.values[item] = number(parts[item], parts[p.n + item]);
  if (p.vectors == nullptr) return;
  const T* const own = static_cast<const T*>(p.packed) + item;
  const int64_t column = item / p.n;
  const T side = parts[p.n + column];
  p.vectors[item] = side > 0 && column + 1 < p.n ? number(*own, own[p.n])
                    : side < 0 && column > 0     ? number(own[-p.n], -*own)
                                                 : number(*own, 0);
}

}  // namespace mlx_like::cuda

// Metal's small matrices, which one thread holds as columns.
#pragma once

#include "backend/cuda/kernels/metal/geometry.cuh"

namespace mlx_like::msl {
namespace metal {

template <class T, int kColumns, int kRows = kColumns>
struct matrix {
  using Column = vec<T, kRows>;

  matrix() = default;

  template <internal::Scalar U>
  constexpr explicit matrix(U diagonal) : columns{} {
    for (int i = 0; i < kColumns; ++i) {
      for (int j = 0; j < kRows; ++j) columns[i][j] = i == j ? T(diagonal) : T(0);
    }
  }

  template <internal::Vector... Columns>
  requires(sizeof...(Columns) == kColumns) constexpr matrix(Columns... given)
      : columns{Column(given)...} {}

  template <internal::Scalar... Elements>
  requires(sizeof...(Elements) == kColumns * kRows) constexpr matrix(Elements... given)
      : columns{} {
    int i = 0;
    ((columns[i / kRows][i % kRows] = T(given), ++i), ...);
  }

  template <class U>
  constexpr explicit matrix(const matrix<U, kColumns, kRows>& other) : columns{} {
    for (int i = 0; i < kColumns; ++i) columns[i] = Column(other[i]);
  }

  constexpr Column& operator[](int i) { return columns[i]; }
  constexpr const Column& operator[](int i) const { return columns[i]; }

  constexpr matrix& operator+=(const matrix& other) {
    for (int i = 0; i < kColumns; ++i) columns[i] += other[i];
    return *this;
  }
  constexpr matrix& operator-=(const matrix& other) { return *this += other * T(-1); }
  constexpr matrix& operator*=(T factor) {
    for (Column& column : columns) column *= factor;
    return *this;
  }
  constexpr matrix& operator*=(const matrix<T, kColumns>& other) { return *this = *this * other; }

  friend constexpr matrix operator+(matrix a, const matrix& b) { return a += b; }
  friend constexpr matrix operator-(matrix a, const matrix& b) { return a -= b; }
  friend constexpr matrix operator*(matrix a, T factor) { return a *= factor; }
  friend constexpr matrix operator*(T factor, matrix a) { return a *= factor; }

  Column columns[kColumns];
};

template <class T, int kColumns, int kRows>
constexpr vec<T, kRows> operator*(const matrix<T, kColumns, kRows>& m, vec<T, kColumns> v) {
  vec<T, kRows> result = m[0] * v[0];
  for (int i = 1; i < kColumns; ++i) result += m[i] * v[i];
  return result;
}

template <class T, int kColumns, int kRows>
constexpr vec<T, kColumns> operator*(vec<T, kRows> v, const matrix<T, kColumns, kRows>& m) {
  vec<T, kColumns> result{};
  for (int i = 0; i < kColumns; ++i) result[i] = dot(v, m[i]);
  return result;
}

template <class T, int kInner, int kRows, int kColumns>
constexpr matrix<T, kColumns, kRows> operator*(const matrix<T, kInner, kRows>& a,
                                               const matrix<T, kColumns, kInner>& b) {
  matrix<T, kColumns, kRows> result{};
  for (int i = 0; i < kColumns; ++i) result[i] = a * b[i];
  return result;
}

template <class T, int kColumns, int kRows>
constexpr matrix<T, kRows, kColumns> transpose(const matrix<T, kColumns, kRows>& m) {
  matrix<T, kRows, kColumns> result{};
  for (int i = 0; i < kColumns; ++i) {
    for (int j = 0; j < kRows; ++j) result[j][i] = m[i][j];
  }
  return result;
}

/// By expansion along the first column.
template <class T, int N>
constexpr T determinant(const matrix<T, N, N>& m) {
  if constexpr (N == 2) {
    return m[0][0] * m[1][1] - m[0][1] * m[1][0];
  } else {
    T sum = 0;
    for (int row = 0; row < N; ++row) {
      matrix<T, N - 1> rest{};
      for (int i = 0; i < N - 1; ++i) {
        for (int j = 0; j < N - 1; ++j) rest[i][j] = m[i + 1][j + (j >= row)];
      }
      sum += (row % 2 == 0 ? 1 : -1) * m[0][row] * determinant(rest);
    }
    return sum;
  }
}

#define MLX_LIKE_MATRICES(T, columns)           \
  using T##columns##x2 = matrix<T, columns, 2>; \
  using T##columns##x3 = matrix<T, columns, 3>; \
  using T##columns##x4 = matrix<T, columns, 4>;
MLX_LIKE_MATRICES(half, 2)
MLX_LIKE_MATRICES(half, 3)
MLX_LIKE_MATRICES(half, 4)
MLX_LIKE_MATRICES(float, 2)
MLX_LIKE_MATRICES(float, 3)
MLX_LIKE_MATRICES(float, 4)
#undef MLX_LIKE_MATRICES

}  // namespace metal
}  // namespace mlx_like::msl

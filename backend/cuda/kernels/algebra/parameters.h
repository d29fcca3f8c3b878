// What the host passes to the kernels of algebra.cuh. NVRTC compiles this header too.
#pragma once

#include "mlx_like/base/numeric_types.h"

namespace mlx_like::cuda {

inline constexpr int kAlgebraThreads = 256;

// Each has a thread for each of `count` items.

/// An item is a bin. Each spectrum is planes × rows × (length / 2 + 1).
struct SpectrumParameters {
  int64_t count;
  const complex64_t* from;
  complex64_t* to;
  int64_t planes, rows, length;
};

/// An item is a matrix.
struct AddressParameters {
  int64_t count;
  char* first;
  int64_t step;
  char** addresses;
};

/// Each n × n matrix has a block's worth of items.
struct EliminationParameters {
  int64_t count;
  const void* matrices;
  const int* zero_pivots;
  void* factors;
  int* swaps;
  int64_t n;
};

/// An item is one of a matrix's m rows.
struct RowOrderParameters {
  int64_t count;
  const int* swaps;
  int* order;
  int64_t m, k;
};

/// An item is one of Q's k columns.
struct ReflectionParameters {
  int64_t count;
  const void* packed;
  const void* scales;
  void* q;
  int64_t m, n, k;
};

/// An item is an element of the `kept` first columns of an m × m U. V is n × n, and no larger.
struct SingularVectorParameters {
  int64_t count;
  const void* u;
  const void* v;
  void* kept_u;
  void* adjoint_v;
  int64_t m, n, kept;
};

/// For one real matrix. An item is an element of its vectors, or without those one of its values.
struct EigenParameters {
  int64_t count;
  /// The n real parts, and then the imaginary ones.
  const void* parts;
  const void* packed;
  complex64_t* values;
  complex64_t* vectors;
  int64_t n;
};

}  // namespace mlx_like::cuda

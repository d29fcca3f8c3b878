// Routine::projection: rows of x times a matrix of weights, summed in float32 or wider.
//
//   out[…, i, j] = Σ x[…, i, l] · weight(j, l), for i < m, j < n and l < k
//
// Inputs, of which all but dense weights are row-major:
//   x         (…, k), of a real floating dtype; float64 only with dense weights
//   weights   dense: (n, k), or (matrices, n, k) if gathered, of x's dtype and with any strides;
//             quantized: uint32, (…, n, k·bits/32) if `along_k`, else (…, k, n·bits/32)
//   scales    if quantized: one for each group of the packed axis; of x's dtype, or uint8 codes
//   biases    if affine: like the scales. The planner may also give shared dense weights an (n),
//             which is added to each row; then all of their lines are whole, aligned vectors
//   selector  int64, unless the Selection is `shared`
// The output has x's dtype or its accumulator.
#pragma once

#include <cstddef>
#include <cstdint>

#include "mlx_like/base/scalar_quantization.h"
#include "mlx_like/runtime/routine.h"

namespace mlx_like::projection {

/// Which weights a row of x meets.
enum class Selection : uint8_t {
  /// One matrix serves all the rows of x. The output is (…, n).
  shared,
  /// x is (…, m, k). The selector names a matrix for each (m, n) of the output, and is in range.
  /// Each (m, k) of x serves equally many of those in a row.
  gathered,
  /// x is (m, k), and the weights are one dense matrix. For each (m, n) of the output the selector
  /// holds the first l and one past the last. Both are within 0 … k.
  segments,
};

/// With no more rows than this, reading the weights costs more than multiplying by them.
inline constexpr int64_t kFewRows = 64;

/// The most projections in a ProductStep, and the most points of its prologue.
inline constexpr size_t kMaxSiblings = 4;
inline constexpr int64_t kMaxProloguePoints = 16384;

/// The routine's options.
struct Options {
  WeightFormat format;
  bool along_k = true;
  Selection selection = Selection::shared;
  /// Whether shared weights meet more than kFewRows rows.
  bool has_many_rows = false;
};

/// What a run's operands amount to: `batch` products of (m, k) by (k, n).
struct Problem {
  /// Reads the operands and options.
  explicit Problem(const RoutineRun& run);

  Options options;
  Dtype dtype, out_dtype;
  int64_t batch = 1, m, n, k;
  /// How many products in a row read one (m, k) of x.
  int64_t repeats = 1;
  int64_t matrices = 1;
  /// Counted in weights, also if they are packed.
  int64_t matrix_stride = 0, n_stride, k_stride;
  const std::byte* x;
  const std::byte* weights;
  const std::byte* scales = nullptr;
  const std::byte* biases = nullptr;
  const int64_t* selector = nullptr;
  std::byte* out;
};

}  // namespace mlx_like::projection

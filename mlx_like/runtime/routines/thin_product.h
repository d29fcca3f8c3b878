// Routine::thin_product: a float32 product that has a short side, and whose large matrix is of
// halves. Only a backend that `has_thin_products` is given one. Its options are ProductOptions.
//
//   out[i, j] = factor · Σ x[i, l] · weights[j, l], for i < m, j < n and l < k
//
// Its one parameter has the float32 factor in its low bytes. There are two forms:
//
//   a contraction   x or the weights are halves, and the other has at most kMaxSide float32 rows.
//                   The halves' lines in memory are whole, aligned vectors. The output is float32.
//   an expansion    Both are float32, k is at most kMaxSide, and the output is halves, in rows of
//                   whole vectors.
//
// Inputs:
//   x         (m, k), with any strides. If gathered, it is row-major and the weights are float32
//   weights   (n, k), or (matrices, n, k) if gathered, with any strides
//   selector  unless the Selection is `shared`. If gathered, equally many rows in turn share an
//             element. Only a contraction has segments, with an (m, n) of the output for each
//   places    with segments, (k) of int64: the halves' l-th column is their column places[l]
//   addend    if an expansion has one: like the output, to which it is added once that is rounded
#pragma once

#include <bit>
#include <cstdint>

#include "mlx_like/runtime/routine.h"

namespace mlx_like::thin {

/// Of the short side.
inline constexpr int64_t kMaxSide = 64;

/// How rows find their weights. It is never `strided`.
using Selection = WeightSelection;

/// Whether a thin product is an expansion.
inline bool expands(const RoutineStep& step) { return step.outputs[0].dtype != float32; }

/// A thin product's.
inline Selection selection_of(const RoutineStep& step) {
  return options_from<ProductOptions>(step.options).selection;
}

/// The operands of one run. Those that it does not have are null.
struct Operands {
  /// The run must outlive it.
  explicit Operands(const RoutineRun& run)
      : selection(selection_of(run.step)),
        x(run.inputs[0]),
        weights(run.inputs[1]),
        out(run.outputs[0]),
        factor(std::bit_cast<float>(static_cast<uint32_t>(run.parameters[0]))) {
    size_t next = 2;
    if (selection != Selection::shared) selector = &run.inputs[next++];
    if (next < run.inputs.size()) (expands(run.step) ? addend : places) = &run.inputs[next];
  }

  /// As named above.
  Selection selection;
  const Tensor &x, &weights, &out;
  const Tensor *selector = nullptr, *places = nullptr, *addend = nullptr;
  float factor;
};

}  // namespace mlx_like::thin

#pragma once

#include "backend/cuda/kernels/projection/parameters.h"
#include "backend/cuda/launch/launcher.h"
#include "mlx_like/runtime/product.h"

namespace mlx_like::cuda::projection {

using Options = ProductOptions;
using Problem = ProductRun;
using Selection = WeightSelection;

/// A step's products, with their parameters bound. Kernels are chosen before buffers are.
struct Job {
  Job(const ProductStep& step, const Arguments& arguments);

  /// It has all that they have in common.
  const Problem& first() const { return products[0]; }
  bool is_gathered() const { return first().options.selection == Selection::gathered; }
  /// Of a weight.
  int bits() const;
  /// That a matrix is stored in: its codes, and perhaps scales, and biases.
  int arrays() const;
  /// The matrices that each block reads side by side.
  int outputs() const { return is_pair ? 2 : 1; }
  /// How many blocks of this many lines cover all the matrices.
  int64_t blocks_of(int64_t lines) const;
  /// The widest vector, up to `width`, of which each row of each output is a whole number.
  int output_width(int width) const;
  /// Those that do not depend on the kernel, with blocks of this many lines.
  Parameters parameters(int64_t lines) const;

  SmallVector<Problem, kMaxMatrices> products;
  bool has_epilogue;
  /// Whether an epilogue needs the same element of two outputs.
  bool is_pair;
  bool has_prologue;
  /// If the epilogue reduces over products, as over a token's experts, how many. Otherwise zero.
  int64_t reduced_products = 0;
  /// Whether all weights lie along k from an aligned start, in lines of whole vectors when
  /// unpacked.
  bool has_whole_lines = true;
  /// Whether they lie along n instead, and those of each k start a vector when unpacked.
  bool lies_along_n = true;
};

Matrix matrix_of(const Problem& problem);

}  // namespace mlx_like::cuda::projection

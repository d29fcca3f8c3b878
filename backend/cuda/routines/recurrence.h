// The launchers of linear attention, and what they share.
#pragma once

#include <memory>

#include "backend/cuda/jit/grid.h"
#include "backend/cuda/jit/kernel_text.h"
#include "backend/cuda/kernels/recurrence/parameters.h"
#include "backend/cuda/launch/launcher.h"
#include "mlx_like/runtime/routines/recurrence.h"

namespace mlx_like::cuda {

std::unique_ptr<Launcher> make_recurrence_launcher(const Target& target, const RoutineStep& step);
std::unique_ptr<Launcher> make_recurrence_gradients_launcher(const Target& target,
                                                             const RoutineStep& step);

/// Other memory, which lies as the tensor does.
TokenRows token_rows(const Tensor& tensor, void* data);
RecurrenceParameters parameters_of(const RecurrenceRun& run);
RecurrenceCotangents cotangents_of(const RecurrenceRun& run);

/// The start of a kernel in this file of kernels/recurrence. Its `Form` has the step's dtype and
/// options, and these further constants.
KernelText recurrence_text(const RoutineStep& step, std::string_view file,
                           const std::string& constants);

/// How a kernel that goes token by token deals out the lines of a state, which are its rows or its
/// columns (kernels/recurrence/lines.cuh).
struct LineForm {
  static constexpr int kLinesPerThread = 2;
  static constexpr int kRowTokens = 16;

  /// For `count` lines of this width, and at most so many tokens in shared memory.
  LineForm(int count, int width, int most_tokens);
  static LineForm of_rows(const RoutineStep& step, int most_tokens);

  KernelText text(const RoutineStep& step, std::string_view file) const;
  Grid grid(int64_t states) const;
  /// The elements of a state that the blocks hold, with their padding.
  int64_t padded_size() const { return int64_t{blocks} * threads * kLinesPerThread * own; }

  /// The threads that share a line, and the elements of it that each has.
  int lanes, own;
  int threads;
  /// For each state.
  int blocks;
  int tokens;
};

}  // namespace mlx_like::cuda

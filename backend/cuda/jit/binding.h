// The FusedParameters of a step, which the host fills as a row of words.
#pragma once

#include <cstdint>
#include <span>

#include "backend/cuda/jit/variant.h"
#include "backend/cuda/kernels/common/parameters.h"

namespace mlx_like::cuda {

/// A divisor for kernels/common/division.cuh.
Axis axis_of(uint64_t extent);

size_t word_count(const Program& program);

/// Fills all but the frame. The words are zeros, or what an earlier call left.
void bind_operands(const Problem& problem, std::span<uint64_t> words);
/// The same with a frame, for a step that splits no rows, and neither waits nor signals.
void bind_unsplit(const Problem& problem, std::span<uint64_t> words);

}  // namespace mlx_like::cuda

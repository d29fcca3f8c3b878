#pragma once

#include <memory>

#include "backend/cuda/launch/launcher.h"

namespace mlx_like::cuda {

/// Whether a step of Routine::attention or Routine::attention_gradients is of a kind that cuDNN
/// does: in a half dtype, with no mask, window or sink, and widths that are multiples of 8.
bool suits_cudnn_attention(const RoutineStep& step);

/// For a step that suits it, of either routine. cuDNN gets the large runs of round lengths, and the
/// first with new extents or strides makes a plan, which takes up to a second. `otherwise` does the
/// rest, and all if cuDNN is missing or refuses.
std::unique_ptr<Launcher> make_cudnn_attention(const Target& target, const RoutineStep& step,
                                               std::unique_ptr<Launcher> otherwise);

}  // namespace mlx_like::cuda

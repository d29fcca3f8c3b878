// A launcher for each routine. The step outlives it.
#pragma once

#include <memory>

#include "backend/cuda/launch/launcher.h"
#include "mlx_like/runtime/routine.h"

namespace mlx_like::cuda {

/// Calls the one of the functions below that the step is for.
std::unique_ptr<Launcher> make_launcher(const Target& target, const RoutineStep& step);

std::unique_ptr<Launcher> make_launcher(const Target& target, const ProductStep& step);

std::unique_ptr<Launcher> make_thin_launcher(const Target& target, const RoutineStep& step);
std::unique_ptr<Launcher> make_factorisation_launcher(const Target& target,
                                                      const RoutineStep& step);
std::unique_ptr<Launcher> make_fourier_launcher(const Target& target, const RoutineStep& step);
std::unique_ptr<Launcher> make_scan_launcher(const Target& target, const RoutineStep& step);
std::unique_ptr<Launcher> make_sort_launcher(const Target& target, const RoutineStep& step);
std::unique_ptr<Launcher> make_convolution_launcher(const Target& target, const RoutineStep& step);
/// For the gradients too.
std::unique_ptr<Launcher> make_attention_launcher(const Target& target, const RoutineStep& step);

}  // namespace mlx_like::cuda

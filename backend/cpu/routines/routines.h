#pragma once

#include "mlx_like/runtime/routine.h"

namespace mlx_like::cpu {

/// Calls the one of the functions below that the run is for.
void run_routine(const RoutineRun& run);

void run_convolution(const RoutineRun& run);
void run_factorisation(const RoutineRun& run);
void run_fourier(const RoutineRun& run);
void run_scan(const RoutineRun& run);
void run_sort(const RoutineRun& run);
void run_thin_product(const RoutineRun& run);
void run_recurrence(const RoutineRun& routine);
void run_recurrence_gradients(const RoutineRun& routine);
void run_attention(const RoutineRun& routine);
void run_attention_gradients(const RoutineRun& routine);

}  // namespace mlx_like::cpu

#pragma once

#include <cuda_runtime_api.h>

/// The most multiprocessors that `launch_affine` can tell apart.
inline constexpr int kMaxSms = 1024;

/// out[i] = scale × in[i] + shift. Each block sets `used_sms[k]` to 1, where k is the
/// multiprocessor that it ran on.
cudaError_t launch_affine(const int* in, int* out, int count, int scale, int shift, int* used_sms,
                          cudaStream_t stream);

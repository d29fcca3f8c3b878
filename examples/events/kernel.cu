#include "kernel.h"

namespace {

__global__ void affine(const int* in, int* out, int count, int scale, int shift, int* used_sms) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) out[i] = scale * in[i] + shift;
  if (threadIdx.x == 0) {
    unsigned sm;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(sm));
    used_sms[sm % kMaxSms] = 1;
  }
}

}  // namespace

cudaError_t launch_affine(const int* in, int* out, int count, int scale, int shift, int* used_sms,
                          cudaStream_t stream) {
  constexpr int kThreads = 256;
  const int blocks = (count + kThreads - 1) / kThreads;
  affine<<<blocks, kThreads, 0, stream>>>(in, out, count, scale, shift, used_sms);
  return cudaGetLastError();
}

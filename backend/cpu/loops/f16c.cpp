// x86 has instructions for float16, which compilers do not vectorise into.
#include <immintrin.h>

#include "backend/cpu/loops/loops.h"

namespace mlx_like::cpu {
namespace {

constexpr size_t kWidth = 8;

[[gnu::target("f16c")]] void widen(void* out, const void* in, const void*, const void*,
                                   size_t count) {
  auto* to = static_cast<float*>(out);
  const auto* from = static_cast<const uint16_t*>(in);
  for (; count >= kWidth; count -= kWidth, to += kWidth, from += kWidth) {
    _mm256_storeu_ps(to, _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
  }
  for (size_t i = 0; i < count; ++i) to[i] = _cvtsh_ss(from[i]);
}

[[gnu::target("f16c")]] void narrow(void* out, const void* in, const void*, const void*,
                                    size_t count) {
  auto* to = static_cast<uint16_t*>(out);
  const auto* from = static_cast<const float*>(in);
  for (; count >= kWidth; count -= kWidth, to += kWidth, from += kWidth) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                     _mm256_cvtps_ph(_mm256_loadu_ps(from), _MM_FROUND_TO_NEAREST_INT));
  }
  for (size_t i = 0; i < count; ++i) to[i] = _cvtss_sh(from[i], _MM_FROUND_TO_NEAREST_INT);
}

}  // namespace

void install_f16c_loops(Loops& loops) {
  loops.cast(float16, float32) = widen;
  loops.cast(float32, float16) = narrow;
}

}  // namespace mlx_like::cpu

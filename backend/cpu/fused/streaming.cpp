#include "backend/cpu/fused/streaming.h"

#ifdef __x86_64__
#include <emmintrin.h>
#endif

#include <cstdint>
#include <cstring>

namespace mlx_like::cpu {
namespace {

/// A step that moves less may find its operands, and leave its results, in the last cache.
constexpr size_t kLeastStreamedBytes = size_t{32} << 20;

}  // namespace

Streaming::Streaming(const LoopProgram& loop_program, const FusedStep& step,
                     const Arguments& arguments, const Tiling& tiling) {
  if (tiling.rows.tile_count == 1 || tiling.rows.cuts.size() != 1 || loop_program.sweep_count > 0)
    return;
  using Kind = Operation::Kind;
  size_t loaded = 0;
  size_t stored = 0;
  size_t applies = 0;
  for (const Operation& operation : loop_program.operations) {
    if (operation.kind == Kind::apply) ++applies;
    if (operation.kind != Kind::load && operation.kind != Kind::store) continue;
    if (arguments[step.operands[operation.slot].strides[tiling.rows.cuts[0].axis]] != 1) continue;
    (operation.kind == Kind::load ? loaded : stored) += operation.size;
  }
  is_on = applies > 0 && (loaded + stored) * tiling.rows.point_count >= kLeastStreamedBytes;
  if (!is_on) return;
  fetched_per_apply = (loaded * tiling.rows.tile_size / applies / kCacheLine + 1) * kCacheLine;
}

#ifdef __x86_64__

void write_past_caches(std::byte* to, const std::byte* from, size_t bytes) {
  size_t at = std::min(bytes, -reinterpret_cast<uintptr_t>(to) % kCacheLine);
  std::memcpy(to, from, at);
  for (; at + kCacheLine <= bytes; at += kCacheLine) {
    for (size_t i = at; i < at + kCacheLine; i += sizeof(__m128i)) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(to + i),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i)));
    }
  }
  std::memcpy(to + at, from + at, bytes - at);
}

void finish_writes() { _mm_sfence(); }

#else

// Arm's cores notice a run of whole lines by themselves.
void write_past_caches(std::byte* to, const std::byte* from, size_t bytes) {
  std::memcpy(to, from, bytes);
}

void finish_writes() {}

#endif

}  // namespace mlx_like::cpu

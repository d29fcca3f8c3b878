#include "backend/cpu/routines/unpacking.h"

#include <array>
#include <cstring>

#include "backend/cpu/loops/loops.h"

namespace mlx_like::cpu {
namespace {

constexpr int kLanes = 8;
constexpr int64_t kMaxGroups = kMaxUnpacked / 32;
using Codes = uint32_t __attribute__((vector_size(4 * kLanes)));
using Signed = int32_t __attribute__((vector_size(4 * kLanes)));
using Floats = float __attribute__((vector_size(4 * kLanes)));

struct AffineGroups {
  const std::byte* codes;
  const float* scales;
  const float* biases;
  int64_t count;
  int size;
};

/// Eight codes fill kBits bytes.
template <int kBits>
[[gnu::always_inline]] inline void unpack_affine(const AffineGroups& groups, float* out) {
  constexpr Codes kPlaces{0, 1, 2, 3, 4, 5, 6, 7};
  const std::byte* next = groups.codes;
  for (int64_t group = 0; group < groups.count; ++group) {
    const float scale = groups.scales[group];
    const float bias = groups.biases[group];
    for (int i = 0; i < groups.size; i += kLanes, next += kBits, out += kLanes) {
      uint32_t low = 0;
      Codes codes;
      if constexpr (kBits <= 4) {
        std::memcpy(&low, next, kBits == 3 ? 2 : kBits);
        if constexpr (kBits == 3) low |= static_cast<uint32_t>(next[2]) << 16;
        codes = (Codes{} + low) >> kPlaces * kBits;
      } else {
        uint32_t high = 0;
        std::memcpy(&low, next, 4);
        std::memcpy(&high, next + kBits - 4, 4);
        codes = kPlaces < 4 ? (Codes{} + low) >> (kPlaces & 3) * kBits
                            : (Codes{} + high) >> (32 - (4 - (kPlaces & 3)) * kBits);
      }
      const auto steps = reinterpret_cast<Signed>(codes & ((1U << kBits) - 1));
      const Floats values = __builtin_convertvector(steps, Floats) * scale + bias;
      std::memcpy(out, &values, sizeof(values));
    }
  }
}

[[gnu::always_inline]] inline void unpack_affine(int bits, const AffineGroups& groups, float* out) {
  switch (bits) {
    case 1:
      return unpack_affine<1>(groups, out);
    case 2:
      return unpack_affine<2>(groups, out);
    case 3:
      return unpack_affine<3>(groups, out);
    case 4:
      return unpack_affine<4>(groups, out);
    case 5:
      return unpack_affine<5>(groups, out);
    case 6:
      return unpack_affine<6>(groups, out);
    default:
      return unpack_affine<8>(groups, out);
  }
}

#ifdef __x86_64__
[[gnu::target("avx2")]] void unpack_affine_with_avx2(int bits, const AffineGroups& groups,
                                                     float* out) {
  unpack_affine(bits, groups, out);
}
#endif

void unpack_affine_best(int bits, const AffineGroups& groups, float* out) {
#ifdef __x86_64__
  static const bool has_avx2 = best_instruction_set() >= InstructionSet::avx2;
  if (has_avx2) return unpack_affine_with_avx2(bits, groups, out);
#endif
  unpack_affine(bits, groups, out);
}

/// For each byte, the values of the small floats in it.
template <int kCount>
auto values_of_bytes() {
  std::array<std::array<float, kCount>, 256> table{};
  for (uint32_t byte = 0; byte < table.size(); ++byte) {
    for (int i = 0; i < kCount; ++i) {
      table[byte][i] = kCount == 1 ? scalar::from_e4m3(byte) : scalar::from_e2m1(byte >> 4 * i);
    }
  }
  return table;
}

template <int kInByte>
void unpack_small_floats(const PackedWeights& weights, int64_t first, int64_t count,
                         float* __restrict out) {
  static const auto table = values_of_bytes<kInByte>();
  const WeightFormat format = weights.format;
  const std::byte* next = weights.codes + first / kInByte;
  const std::byte* scales = weights.scales + first / format.group_size;
  for (const float* end = out + count; out < end;) {
    const float scale = scalar::scale_from(format.encoding, static_cast<uint32_t>(*scales++));
    for (int byte = 0; byte < format.group_size / kInByte; ++byte) {
      for (const float value : table[static_cast<size_t>(*next++)]) *out++ = value * scale;
    }
  }
}

}  // namespace

void unpack_weights(const PackedWeights& weights, int64_t first, int64_t count, float* out) {
  const WeightFormat format = weights.format;
  if (format.encoding == Encoding::mxfp8) return unpack_small_floats<1>(weights, first, count, out);
  if (!format.has_biases()) return unpack_small_floats<2>(weights, first, count, out);

  const int64_t groups = count / format.group_size;
  const int64_t offset = first / format.group_size * static_cast<int64_t>(size_of(weights.dtype));
  float wide[2][kMaxGroups];
  const auto as_floats = [&](const std::byte* all, float* room) -> const float* {
    if (weights.dtype == float32) return reinterpret_cast<const float*>(all + offset);
    best_loops().cast(weights.dtype, float32)(room, all + offset, nullptr, nullptr, groups);
    return room;
  };
  unpack_affine_best(format.bits,
                     {weights.codes + first / 8 * format.bits, as_floats(weights.scales, wide[0]),
                      as_floats(weights.biases, wide[1]), groups, format.group_size},
                     out);
}

}  // namespace mlx_like::cpu

#include "mlx_like/io/gguf_types.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "mlx_like/base/element.h"

namespace mlx_like::gguf {
namespace {

using Bytes = const uint8_t*;

template <class Number>
float number_at(Bytes at) {
  Number value;
  std::memcpy(static_cast<void*>(&value), at, sizeof value);
  return static_cast<float>(value);
}

float half_at(Bytes at) { return number_at<float16_t>(at); }

/// Field i of a bit string. The lowest bits of a run of bytes come first, then their next bits, and
/// after their highest comes the next run.
template <int kBits, int kRun>
int field(Bytes at, int i) {
  constexpr int kInByte = 8 / kBits;
  const int byte = at[i / (kRun * kInByte) * kRun + i % kRun];
  return byte >> kBits * (i / kRun % kInByte) & ((1 << kBits) - 1);
}

/// A value is scale · code + bias.
struct Group {
  float scale;
  float bias = 0;
};

// Each layout says what the groups of a block share, and what each element's code is.

struct SmallBlock {
  static constexpr int kElements = 32;
  static constexpr int kGroupSize = 32;
};

struct Q4_0 : SmallBlock {
  static constexpr int kBytes = 18;
  static Group group(Bytes b, int /*j*/) { return {half_at(b), -8 * half_at(b)}; }
  static int code(Bytes b, int i) { return field<4, 16>(b + 2, i); }
};

struct Q4_1 : SmallBlock {
  static constexpr int kBytes = 20;
  static Group group(Bytes b, int /*j*/) { return {half_at(b), half_at(b + 2)}; }
  static int code(Bytes b, int i) { return field<4, 16>(b + 4, i); }
};

struct Q5_0 : SmallBlock {
  static constexpr int kBytes = 22;
  static Group group(Bytes b, int /*j*/) { return {half_at(b), -16 * half_at(b)}; }
  static int code(Bytes b, int i) { return field<4, 16>(b + 6, i) | field<1, 1>(b + 2, i) << 4; }
};

struct Q5_1 : SmallBlock {
  static constexpr int kBytes = 24;
  static Group group(Bytes b, int /*j*/) { return {half_at(b), half_at(b + 2)}; }
  static int code(Bytes b, int i) { return field<4, 16>(b + 8, i) | field<1, 1>(b + 4, i) << 4; }
};

struct Q8_0 : SmallBlock {
  static constexpr int kBytes = 34;
  static Group group(Bytes b, int /*j*/) { return {half_at(b), -128 * half_at(b)}; }
  static int code(Bytes b, int i) { return b[2 + i] ^ 128; }
};

/// The codes are twice the e2m1 numbers, and so the scale is half the e8m0 one.
struct MXFP4 : SmallBlock {
  static constexpr int kBytes = 17;
  static Group group(Bytes b, int /*j*/) { return {std::ldexp(1.0F, b[0] - 128)}; }
  static int bits(Bytes b, int i) { return field<4, 16>(b + 1, i); }
  static int code(Bytes b, int i) {
    static constexpr int kDoubled[] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
    return kDoubled[bits(b, i)];
  }
};

constexpr int kUnevenLevels[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                 1,    13,   25,  38,  53,  69,  89,  113};

struct IQ4_NL : SmallBlock {
  static constexpr int kBytes = 18;
  static Group group(Bytes b, int /*j*/) { return {half_at(b)}; }
  static int code(Bytes b, int i) { return kUnevenLevels[field<4, 16>(b + 2, i)]; }
};

/// Its groups' scales are themselves quantized.
template <int kSize>
struct SuperBlock {
  static constexpr int kElements = 256;
  static constexpr int kGroupSize = kSize;
};

struct Q2_K : SuperBlock<16> {
  static constexpr int kBytes = 84;
  static Group group(Bytes b, int j) {
    return {half_at(b + 80) * (b[j] & 15), -half_at(b + 82) * (b[j] >> 4)};
  }
  static int code(Bytes b, int i) { return field<2, 32>(b + 16, i); }
};

struct Q3_K : SuperBlock<16> {
  static constexpr int kBytes = 110;
  static Group group(Bytes b, int j) {
    return {half_at(b + 108) * ((field<4, 8>(b + 96, j) | field<2, 4>(b + 104, j) << 4) - 32)};
  }
  static int code(Bytes b, int i) {
    return (field<2, 32>(b + 32, i) | field<1, 32>(b, i) << 2) - 4;
  }
};

struct Q4_K : SuperBlock<32> {
  static constexpr int kBytes = 144;
  /// Twelve bytes hold eight scales and eight minima, of six bits each.
  static Group group(Bytes b, int j) {
    const Bytes s = b + 4;
    const int scale = j < 4 ? s[j] & 63 : (s[j + 4] & 15) | s[j - 4] >> 6 << 4;
    const int least = j < 4 ? s[j + 4] & 63 : s[j + 4] >> 4 | s[j] >> 6 << 4;
    return {half_at(b) * scale, -half_at(b + 2) * least};
  }
  static int code(Bytes b, int i) { return field<4, 32>(b + 16, i); }
};

struct Q5_K : SuperBlock<32> {
  static constexpr int kBytes = 176;
  static Group group(Bytes b, int j) { return Q4_K::group(b, j); }
  static int code(Bytes b, int i) { return field<4, 32>(b + 48, i) | field<1, 32>(b + 16, i) << 4; }
};

struct Q6_K : SuperBlock<16> {
  static constexpr int kBytes = 210;
  static Group group(Bytes b, int j) { return {half_at(b + 208) * number_at<int8_t>(b + 192 + j)}; }
  static int code(Bytes b, int i) {
    return (field<4, 64>(b, i) | field<2, 32>(b + 128, i) << 4) - 32;
  }
};

struct IQ4_XS : SuperBlock<32> {
  static constexpr int kBytes = 136;
  static Group group(Bytes b, int j) {
    return {half_at(b) * ((field<4, 1>(b + 4, j) | field<2, 1>(b + 2, j) << 4) - 32)};
  }
  static int code(Bytes b, int i) { return kUnevenLevels[field<4, 16>(b + 8, i)]; }
};

template <class Layout>
void decode(Bytes block, void* to) {
  std::array<float, Layout::kElements> values;
  for (int first = 0; first < Layout::kElements; first += Layout::kGroupSize) {
    const Group group = Layout::group(block, first / Layout::kGroupSize);
    for (int i = first; i < first + Layout::kGroupSize; ++i) {
      values[i] = group.scale * Layout::code(block, i) + group.bias;
    }
  }
  convert(values.data(), float32, to, float16, values.size());
}

/// In `quantize`'s order, neighbours share a byte.
template <int kBits, int (*kCode)(Bytes, int)>
void extract_codes(Bytes block, void* to) {
  std::array<uint8_t, SmallBlock::kElements * kBits / 8> bytes{};
  for (int i = 0; i < SmallBlock::kElements; ++i) {
    bytes[i * kBits / 8] |= kCode(block, i) << i * kBits % 8;
  }
  std::memcpy(to, bytes.data(), bytes.size());
}

template <class Layout, float Group::*kMember>
void extract_half(Bytes block, void* to) {
  const float value = Layout::group(block, 0).*kMember;
  convert(&value, float32, to, float16);
}

template <class Layout, int kBits>
constexpr Part kAffineParts[3] = {{"weight", uint32, kBits, extract_codes<kBits, Layout::code>},
                                  {"scales", float16, 1, extract_half<Layout, &Group::scale>},
                                  {"biases", float16, 1, extract_half<Layout, &Group::bias>}};

constexpr Part kMxfp4Parts[] = {
    {"weight", uint32, 4, extract_codes<4, MXFP4::bits>},
    {"scales", uint8, 1, [](Bytes block, void* to) { std::memcpy(to, block, 1); }}};

constexpr TensorType plain(uint32_t number, std::string_view name, Dtype dtype) {
  return {number, name, 1, static_cast<int>(size_of(dtype)), dtype};
}

template <class Layout>
constexpr TensorType in_blocks(uint32_t number, std::string_view name,
                               std::span<const Part> packed = {}) {
  return {number, name, Layout::kElements, Layout::kBytes, float16, decode<Layout>, packed};
}

constexpr TensorType kTypes[] = {plain(0, "F32", float32),
                                 plain(1, "F16", float16),
                                 in_blocks<Q4_0>(2, "Q4_0", kAffineParts<Q4_0, 4>),
                                 in_blocks<Q4_1>(3, "Q4_1", kAffineParts<Q4_1, 4>),
                                 in_blocks<Q5_0>(6, "Q5_0"),
                                 in_blocks<Q5_1>(7, "Q5_1"),
                                 in_blocks<Q8_0>(8, "Q8_0", kAffineParts<Q8_0, 8>),
                                 {9, "Q8_1"},
                                 in_blocks<Q2_K>(10, "Q2_K"),
                                 in_blocks<Q3_K>(11, "Q3_K"),
                                 in_blocks<Q4_K>(12, "Q4_K"),
                                 in_blocks<Q5_K>(13, "Q5_K"),
                                 in_blocks<Q6_K>(14, "Q6_K"),
                                 {15, "Q8_K"},
                                 {16, "IQ2_XXS"},
                                 {17, "IQ2_XS"},
                                 {18, "IQ3_XXS"},
                                 {19, "IQ1_S"},
                                 in_blocks<IQ4_NL>(20, "IQ4_NL"),
                                 {21, "IQ3_S"},
                                 {22, "IQ2_S"},
                                 in_blocks<IQ4_XS>(23, "IQ4_XS"),
                                 plain(24, "I8", int8),
                                 plain(25, "I16", int16),
                                 plain(26, "I32", int32),
                                 plain(27, "I64", int64),
                                 plain(28, "F64", float64),
                                 {29, "IQ1_M"},
                                 plain(30, "BF16", bfloat16),
                                 {34, "TQ1_0"},
                                 {35, "TQ2_0"},
                                 in_blocks<MXFP4>(39, "MXFP4", kMxfp4Parts),
                                 {40, "NVFP4"},
                                 {41, "Q1_0"}};

}  // namespace

const TensorType* type_numbered(uint32_t number) {
  const TensorType* found = std::ranges::find(kTypes, number, &TensorType::number);
  return found == std::end(kTypes) ? nullptr : found;
}

const TensorType* plain_type_of(Dtype dtype) {
  const TensorType* found = std::ranges::find_if(
      kTypes, [dtype](const TensorType& type) { return type.is_plain() && type.dtype == dtype; });
  return found == std::end(kTypes) ? nullptr : found;
}

}  // namespace mlx_like::gguf

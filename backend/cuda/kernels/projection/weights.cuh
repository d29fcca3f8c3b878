// Loads runs of weights in any format, and turns them into numbers.
#pragma once

#include "backend/cuda/kernels/common/warp_products.cuh"
#include "backend/cuda/kernels/projection/parameters.h"
#include "mlx_like/base/scalar_quantization.h"

namespace mlx_like::cuda::projection {

using scalar::kIsHalf;
using scalar::kSame;
using scalar::Widened;

/// The same 16 bits twice.
constexpr uint32_t both(uint32_t half) { return half * 0x10001U; }

/// The same for a value that is no constant. The assembler folds it into the instruction that uses
/// it.
__forceinline__ uint32_t twice(uint16_t half) {
  uint32_t pair;
  asm("mov.b32 %0, {%1, %1};" : "=r"(pair) : "h"(half));
  return pair;
}

/// The same for the low or the high half of a word.
__forceinline__ uint32_t twice(uint32_t word, int half) {
  uint16_t halves[2];
  asm("mov.b32 {%0, %1}, %2;" : "=h"(halves[0]), "=h"(halves[1]) : "r"(word));
  return twice(halves[half]);
}

/// Hides how a pointer to global memory was made, which the compiler would repeat in each round of
/// a loop.
template <class T>
__forceinline__ void keep(const T*& pointer) {
  asm("" : "+l"(pointer));
  __builtin_assume(__isGlobal(pointer));
}

/// The same for a number, which the assembler would repeat too. The whole warp calls it.
__forceinline__ uint32_t kept(uint32_t value) {
  return __shfl_sync(warp::kAllLanes, value, warp::lane());
}

template <class Element>
__forceinline__ Element* kept_shared(Element* pointer) {
  return static_cast<Element*>(__cvta_shared_to_generic(kept(__cvta_generic_to_shared(pointer))));
}

/// a b + c for pairs of halves.
template <class T>
__forceinline__ uint32_t multiply_add(uint32_t a, uint32_t b, uint32_t c) {
  uint32_t result;
  if constexpr (kSame<T, float16_t>) {
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  } else {
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  }
  return result;
}

/// (a & mask) | bits. With two constants, the compiler would spend two instructions.
__forceinline__ uint32_t masked_or(uint32_t a, uint32_t mask, uint32_t bits) {
  uint32_t result;
  asm("lop3.b32 %0, %1, %2, %3, 0xEA;" : "=r"(result) : "r"(a), "r"(mask), "r"(bits));
  return result;
}

/// As __byte_perm, but the top bit of a selector's digit fills the byte with its sign.
__forceinline__ uint32_t permuted(uint32_t low, uint32_t high, uint32_t selector) {
  uint32_t result;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(selector));
  return result;
}

/// The second-level cache's policy for what is read only once. It is for plain loads alone: the
/// assembler makes illegal instructions of some asynchronous copies that have one.
__forceinline__ uint64_t evict_first() {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  return policy;
}

template <int kCount>
struct alignas(kCount % 4 == 0   ? 16
               : kCount % 2 == 0 ? 8
                                 : 4) Words {
  uint32_t at[kCount];
};

/// Weights that serve activations of type T. A dense format has that type's bits.
template <class T, Encoding kEncoding, int kBitCount, int kGroup>
struct Format {
  using Type = T;
  using Scale = scalar::Choose<kEncoding == Encoding::affine, T, uint8_t>;
  static constexpr bool kIsDense = kEncoding == Encoding::dense;
  static constexpr bool kIsAffine = kEncoding == Encoding::affine;
  static constexpr int kBits = kBitCount;
  static constexpr int kGroupSize = kGroup;

  /// The weights from some position on, which starts a group or is where a chunk is loaded.
  struct Line {
    Line() = default;
    __forceinline__ Line(const Matrix& p, uint64_t position)
        : codes(static_cast<const char*>(p.codes) +
                (kBits % 8 == 0 ? position * (kBits / 8) : position / 8 * kBits)),
          scales(static_cast<const Scale*>(p.scales) + position / kGroup),
          biases(static_cast<const T*>(p.biases) + position / kGroup) {}

    __forceinline__ void keep_pointers() {
      keep(codes);
      keep(scales);
      keep(biases);
    }

    const char* codes;
    const Scale* scales;
    const T* biases;
  };

  /// kCount weights of one group, as they are stored. One that is all zero bits holds zeros.
  template <int kCount>
  struct Chunk {
    static constexpr int kWords = kCount * kBits / 32;

    /// Chunk `number + further` of a line, where a constant second term costs nothing.
    __forceinline__ void load(const Line& line, uint32_t number = 0, int further = 0) {
      const auto* const from =
          reinterpret_cast<const Words<kWords>*>(line.codes) + number + further;
      // Weights are read once, so whole vectors of them leave both caches to the activations.
      if constexpr (kWords == 4) {
        asm volatile("ld.global.L1::no_allocate.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
                     : "=r"(words.at[0]), "=r"(words.at[1]), "=r"(words.at[2]), "=r"(words.at[3])
                     : "l"(from), "l"(evict_first()));
      } else {
        words = *from;
      }
      if constexpr (!kIsDense) {
        constexpr int kInGroup = kGroup / kCount;
        const int skipped = further / kInGroup;
        const uint32_t group = (number + further % kInGroup) / kInGroup;
        scale = (line.scales + group)[skipped];
        if constexpr (kIsAffine) bias = (line.biases + group)[skipped];
      }
    }

    __forceinline__ Widened<T> value(int i) const {
      if constexpr (kIsDense) {
        return reinterpret_cast<const T*>(words.at)[i];
      } else {
        const Place place = place_of(i);
        const uint32_t code = place.word >> 8 * place.byte & kMask;
        if constexpr (kIsAffine) {
          return fmaf(detail::float_from(0x4B000000 | code) - 0x1p23f, scale, bias);
        } else {
          return (kBits == 4 ? scalar::from_e2m1(code) : scalar::from_e4m3(code)) *
                 scalar::scale_from(kEncoding, scale);
        }
      }
    }

    /// Weights 2i and 2i + 1 as halves, each rounded once.
    __forceinline__ uint32_t pair(int i) const {
      if constexpr (kIsDense) {
        return words.at[i];
      } else {
        return scaled(codes_of_pair(i), twice(factor_of(scale).bits),
                      kIsAffine ? twice(bias.bits) : 0);
      }
    }

    /// Pair i of the codes, each as code / kBareFactor + kBareOffset. x must be
    /// `in_order_of_codes`.
    __forceinline__ uint32_t bare_pair(int i) const {
      if constexpr (kBits == 4 && !kIsAffine && kMantissaBits == 7) {
        // As in small_floats, where the product also makes up for the code's place in its byte.
        const uint32_t word = words.at[i / 4] >> i % 4 / 2 * 8;
        const uint32_t moved = (word & both(kMask << i % 2 * 4)) * (0x1040 >> i % 2 * 4);
        return multiply_add<T>(moved & both(0x81C0), power_of_two(kExponentBias - 1), 0);
      } else if constexpr (kBits == 4 && kIsAffine) {
        // A byte's upper code is scaled as a subnormal number, which spares the busier unit a
        // shift.
        const uint32_t word = words.at[i / 4] >> i % 4 / 2 * 8;
        constexpr uint32_t kOffsets = kBareOffset == 0 ? 0 : power_of_two(5);
        if (i % 2 == 0) return masked_or(word, both(kMask), kOffsets);
        return multiply_add<T>(word & both(kMask << 4), power_of_two(kOffsets == 0 ? -4 : 127),
                               kOffsets);
      } else {
        const uint32_t codes = kBits == 4 ? words.at[i / 4] >> i % 4 * 4 : codes_of_pair(i);
        if constexpr (!kIsAffine) return small_floats(codes);
        return masked_or(codes, both(kMask), kBareOffset == 0 ? 0 : power_of_two(kMantissaBits));
      }
    }

    /// Writes the values, at a multiple of 16 bytes.
    __forceinline__ void store(T* to) const {
#pragma unroll
      for (int i = 0; i < kCount * sizeof(T) / 16; ++i) {
        Words<4> vector;
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          if constexpr (kIsDense || kIsHalf<T>) {
            vector.at[j] = pair(4 * i + j);
          } else {
            vector.at[j] = detail::bits_of(value(4 * i + j));
          }
        }
        reinterpret_cast<Words<4>*>(to)[i] = vector;
      }
    }

    /// A word in which a code starts one of the bytes. Many codes share each such word.
    struct Place {
      uint32_t word;
      int byte;
    };

    __forceinline__ Place place_of(int i) const {
      const int word = i * kBits / 32;
      const int bit = i * kBits % 32;
      if (bit + kBits > 32) return {__funnelshift_r(words.at[word], words.at[word + 1], bit), 0};
      return {words.at[word] >> bit % 8, bit / 8};
    }

    __forceinline__ uint32_t codes_of_pair(int i) const {
      const Place low = place_of(2 * i);
      const Place high = place_of(2 * i + 1);
      return __byte_perm(low.word, high.word, low.byte | (4 + high.byte) << 8);
    }

    Words<kWords> words;
    Scale scale;
    T bias;
  };

  /// An offset costs the sums precision, so in float16 a code stays a subnormal number. In bfloat16
  /// the products of those would underflow.
  static constexpr float kBareOffset =
      kIsAffine && kSame<T, bfloat16_t> ? (kBits == 4 ? 32 : 128) : 0;
  static constexpr float kBareFactor = !kIsAffine         ? 1
                                       : kBareOffset == 0 ? 0x1p24f
                                                          : 128 / kBareOffset;

  /// The two halves of a word of 4-bit codes hold weights that are four apart.
  static __forceinline__ Words<4> in_order_of_codes(const Words<4>& x) {
    if constexpr (kBits != 4) return x;
    return {{__byte_perm(x.at[0], x.at[2], 0x5410), __byte_perm(x.at[0], x.at[2], 0x7632),
             __byte_perm(x.at[1], x.at[3], 0x5410), __byte_perm(x.at[1], x.at[3], 0x7632)}};
  }

  static __forceinline__ float wide_factor_of(Scale scale) {
    if constexpr (kIsAffine) {
      return scale;
    } else {
      return scalar::scale_from(kEncoding, scale);
    }
  }

  static __forceinline__ T factor_of(Scale scale) {
    if constexpr (kIsAffine) {
      return scale;
    } else {
      return scalar::scale_from(kEncoding, scale);
    }
  }

  /// The weights whose codes start the two halves of a word, each rounded once.
  static __forceinline__ uint32_t scaled(uint32_t codes, uint32_t factors, uint32_t biases) {
    if constexpr (kIsAffine) {
      return multiply_add<T>(integers(codes), factors, biases);
    } else {
      return multiply_add<T>(small_floats(codes), factors, 0);
    }
  }

  /// For the scales that start the two halves of a word.
  static __forceinline__ uint32_t factors_of(uint32_t scales) {
    if constexpr (kIsAffine) {
      return scales;
    } else if constexpr (kEncoding != Encoding::nvfp4 && kMantissaBits == 7) {
      // A code is an exponent, but 0 stands for a subnormal number, and 255 for NaN.
      uint32_t powers;
      asm("max.bf16x2 %0, %1, %2;" : "=r"(powers) : "r"((scales & both(255)) << 7), "r"(both(64)));
      return multiply_add<T>(powers, 0, powers);
    } else {
      return warp::pair_of<T>(wide_factor_of(scales & 0xFF), wide_factor_of(scales >> 16 & 0xFF));
    }
  }

  /// What `pair_of_lane` needs in registers for 4-bit integers. The whole warp makes it.
  struct Lane {
    uint32_t selector = kept(0x4040 + warp::in_quad() * 0x101);
    /// The last term is zero. It keeps the assembler from making a constant anew for each use.
    uint32_t offsets = kept((kMantissaBits == 10 ? 0xD400E400 : 0xC300) + threadIdx.z);
  };

  /// Of the `eight`-th eight among 32 weights, the two that tensor cores want from this lane.
  static __forceinline__ uint32_t pair_of_lane(const Words<kBits>& words, int eight, Lane lane,
                                               uint32_t factors, uint32_t biases) {
    if constexpr (kBits == 4 && kIsAffine) {
      // Each half has the lane's byte, and keeps one code where it is.
      const uint32_t bytes = permuted(words.at[eight], 0, lane.selector);
      if constexpr (kMantissaBits == 10) {
        // 1024 + the first code and 1024 + 16 × the second, times (1, 1/16), less (1024, 64).
        const uint32_t codes = masked_or(bytes, 0x00F0000F, power_of_two(10));
        return multiply_add<T>(multiply_add<T>(codes, 0x2C003C00, lane.offsets), factors, biases);
      } else {
        // The second code reaches into the exponent, which only counts on from subnormal numbers.
        // So it is 2^-129 of itself, and 2^127 leaves a quarter, which its scale makes up for.
        const uint32_t codes = masked_or(bytes, 0x00F0000F, 0x4300);
        return multiply_add<T>(multiply_add<T>(codes, 0x7F003F80, lane.offsets),
                               multiply_add<T>(factors, 0x40803F80, 0), biases);
      }
    } else if constexpr (kBits == 4 && kMantissaBits == 7) {
      // Each code ends a byte, and the byte above that repeats its sign.
      const uint32_t word = words.at[eight];
      const uint32_t codes = permuted(word << 4, word, 0xC480 + warp::in_quad() * 0x1111);
      const uint32_t bits = codes << 2 & both(0x81C0);
      return multiply_add<T>(multiply_add<T>(bits, power_of_two(kExponentBias - 1), 0), factors, 0);
    } else {
      return scaled(codes_of_lane(words, eight), factors, biases);
    }
  }

  /// Their codes.
  static __forceinline__ uint32_t codes_of_lane(const Words<kBits>& words, int eight) {
    const int word = eight * kBits / 4;
    const uint32_t lane = warp::in_quad();
    if constexpr (kBits == 4) {
      return __byte_perm(words.at[word], 0, 0x4440 | lane) * 0x1001;
    } else if constexpr (kBits == 8) {
      return __byte_perm(words.at[word], words.at[word + 1], 0x100 + lane * 0x202);
    } else {
      const uint32_t bit = eight * kBits % 4 * 8 + 2 * kBits * lane;
      const uint32_t next = words.at[word + 1 < kBits ? word + 1 : word];
      const uint32_t window = __byte_perm(words.at[word], next, 0x10 + bit / 8 * 0x11);
      return __byte_perm(window >> bit % 8, window >> (bit % 8 + kBits), 0x400);
    }
  }

 private:
  static constexpr uint32_t kMask = kIsDense ? 0 : (1U << kBits % 32) - 1;
  static constexpr int kMantissaBits = kSame<T, float16_t> ? 10 : 7;
  static constexpr int kExponentBias = kSame<T, float16_t> ? 15 : 127;
  static constexpr uint32_t kSigns = both(0x8000);

  static constexpr uint32_t power_of_two(int exponent) {
    return both((kExponentBias + exponent) << kMantissaBits);
  }

  /// As the mantissa of a number whose last place is worth 1, a code needs only a subtraction.
  static __forceinline__ uint32_t integers(uint32_t codes) {
    constexpr uint32_t kOne = power_of_two(0);
    constexpr uint32_t kBase = power_of_two(kMantissaBits);
    if constexpr (kBits <= kMantissaBits) {
      return multiply_add<T>(masked_or(codes, both(kMask), kBase), kOne, kBase | kSigns);
    } else {
      // The eighth bit falls into bfloat16's exponent, where it makes 256 of 128.
      const uint32_t top = masked_or(codes, both(128), kBase);
      return multiply_add<T>(masked_or(codes, both(127), kBase), kOne,
                             multiply_add<T>(top, kOne, power_of_two(8) | kSigns));
    }
  }

  /// In a half's place, a small float's bits have its value but for the exponent's bias.
  static __forceinline__ uint32_t small_floats(uint32_t codes) {
    uint32_t bits;
    if constexpr (kBits == 4 && kMantissaBits == 7) {
      // One product moves the magnitude and the sign, as the two copies do not overlap.
      bits = (codes & both(kMask)) * 0x1040 & both(0x81C0);
    } else {
      const uint32_t magnitudes = codes & both(kMask >> 1);
      const uint32_t moved = magnitudes << (kMantissaBits - (kBits == 4 ? 1 : 3));
      bits = masked_or(codes << (16 - kBits), kSigns, moved);
      if constexpr (kBits == 8) bits |= ((magnitudes + both(1)) & both(128)) * 0xFF;  // NaN
    }
    return multiply_add<T>(bits, power_of_two(kExponentBias - (kBits == 4 ? 1 : 7)), 0);
  }
};

template <class T>
using Dense = Format<T, Encoding::dense, 8 * sizeof(T), 1>;

/// Where the product of this number finds its operands.
struct Product {
  __forceinline__ Product(const Parameters& p, uint32_t number) {
    if (p.selector == nullptr) return;
    first_input = number / static_cast<uint32_t>(p.repeats) * p.m * p.k;
    matrix = p.selector[number];
    first_row = number * p.m;
  }

  int64_t first_input = 0;
  int64_t matrix = 0;
  /// Of the output.
  int64_t first_row = 0;
};

inline __noinline__ int64_t repeated_row(int64_t row, int64_t m, int64_t repeats) {
  return row / (m * repeats) * m + row % m;
}

/// The row of x that makes this row of the output.
__forceinline__ int64_t source_row(const Parameters& p, int64_t row) {
  return p.repeats == 1 ? row : repeated_row(row, p.m, p.repeats);
}

/// Each thread unpacks one chunk.
template <class F>
__forceinline__ void unpack(const UnpackingParameters& p) {
  constexpr int kCount = least_chunk(F::kBits);
  const uint64_t place = (uint64_t{blockIdx.x} * kUnpackingThreads + threadIdx.x) * kCount;
  if (place >= p.lines * p.length) return;
  const uint64_t gaps = p.stride == p.length ? 0 : place / p.length * (p.stride - p.length);
  typename F::template Chunk<kCount> chunk;
  chunk.load({p.from, p.first + place + gaps});
  chunk.store(static_cast<typename F::Type*>(p.to) + place);
}

}  // namespace mlx_like::cuda::projection

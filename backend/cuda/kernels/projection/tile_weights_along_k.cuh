// A tile's weights where each line is contiguous: their way to shared memory, and from there to
// the tensor cores.
//
// In a stage the lines lie by warp, by their number in a lane, and by quad. A line's scales may
// start anywhere, but copies are aligned vectors. So each line has a ring of four vectors, in which
// its scales lie as far from the start of one as they do in memory.
#pragma once

#include "backend/cuda/kernels/projection/tile_layout.cuh"

namespace mlx_like::cuda::projection {

template <class Layout>
class WeightsAlongK {
  using F = typename Layout::F;
  using Scale = typename F::Scale;
  static constexpr TileShape kShape = Layout::kShape;
  static constexpr int kLines = Layout::kLines, kOwn = Layout::kOwn, kRun = Layout::kRun;
  static constexpr int kPitch = kShape.pitch();
  /// From a line's ring of scales to its ring of biases.
  static constexpr int kBiasOffset = kLines * kScaleRingBytes;

  /// A column past the end repeats the last one, and its sums are dropped.
  static __forceinline__ typename F::Line line_at(const Layout& tile, uint32_t line) {
    const uint32_t j = line / 8 % kOwn;
    const int column = (line / (8 * kOwn) * 8 + line % 8) * kRun + j % kRun;
    return tile.weights_from(j / kRun, min(column, tile.columns - 1));
  }

  static char* ring_of(uint32_t line) { return Layout::rings() + line * kScaleRingBytes; }
  /// Rings are turned against each other, so that eight lines in turn use different banks.
  static uint32_t turn_of(uint32_t line) { return line % 8 / 2 * 16; }

  /// How much of k a vector of scales serves.
  static constexpr uint32_t kSpan = 16 / sizeof(Scale) * F::kGroupSize;

  /// A block's tiles follow each other in the rings.
  static uint32_t start_in_rings(const Layout& tile) {
    return 16 * tile.round * ((tile.depth + kSpan - 1) / kSpan + 1);
  }

 public:
  /// Whether the stage that starts at `k` brings scales.
  static bool turns_rings_at(uint32_t k) { return !F::kIsDense && k % kSpan == 0; }
  /// Whether those replace an earlier tile's, which stages before the last turn still need.
  static bool overwrites_last_tile_at(uint32_t k) { return k <= kSpan; }

  /// kThreads threads share the work. What lies past the end of k becomes zeros.
  template <int kThreads>
  class Copies {
   public:
    /// Comes before any copy.
    __forceinline__ void find(const Layout& tile) {
      depth_ = tile.depth;
      start_ = start_in_rings(tile);
#pragma unroll
      for (int i = 0; i < kCopies; ++i) {
        codes_[i] = line_at(tile, line_of(i)).codes + byte_of();
        keep(codes_[i]);
      }
      to_ = kept_shared(Layout::weights_at(0) + line_of(0) * kPitch + byte_of());
      if constexpr (!F::kIsDense) {
#pragma unroll
        for (int i = 0; i < kRings; ++i) {
          const typename F::Line line = line_at(tile, ring_line_of(i) % kLines);
          scales_[i][0] = reinterpret_cast<const char*>(line.scales);
          scales_[i][1] = reinterpret_cast<const char*>(line.biases);
        }
      }
    }

    /// Asks the second-level cache for the start of each line.
    __forceinline__ void warm() const {
      for (const char* codes : codes_) prefetch(codes);
#pragma unroll
      for (int i = 0; i < kRings * kShape.weights.scale_arrays; ++i) {
        prefetch(scales_[i % kRings][i / kRings]);
      }
    }

    __forceinline__ void start(int stage, uint32_t k) const {
      if (k >= depth_) return;
      if constexpr (!F::kIsDense) {
        if (k == 0) copy_scales(0);
        if (turns_rings_at(k)) copy_scales(k / kSpan + 1);
      }
#pragma unroll
      for (int i = 0; i < kCopies; ++i) {
        if ((i + 1) * kDown > kLines && line_of(i) >= kLines) continue;
        copy_async_from_line(to_ + stage * kShape.weight_bytes() + i * kDown * kPitch,
                             codes_[i] + k / 8 * F::kBits,
                             k / 8 * F::kBits + byte_of() < depth_ / 8 * F::kBits ? 16 : 0);
      }
    }

   private:
    /// Of a line in one stage. The threads take so many lines at once.
    static constexpr int kVectors = kShape.depth * F::kBits / 128;
    static constexpr int kDown = kThreads / kVectors;
    static constexpr int kCopies = (kLines + kDown - 1) / kDown;
    static constexpr int kRings = (kLines + kThreads - 1) / kThreads;

    static uint32_t thread() { return threadIdx.x % kThreads; }
    /// Threads that are left over repeat the first ones' copies.
    static uint32_t line_of(int i) { return i * kDown + thread() / kVectors % kDown; }
    static uint32_t byte_of() { return 16 * (thread() % kVectors); }
    /// The last threads come first here, since with few rows only the first ones copy x.
    static uint32_t ring_line_of(int i) { return (i + 1) * kThreads - 1 - thread(); }

    __forceinline__ void copy_scales(uint32_t vector) const {
      const int bytes = depth_ / F::kGroupSize * sizeof(Scale);
#pragma unroll
      for (int i = 0; i < kRings; ++i) {
        const uint32_t line = ring_line_of(i);
        if (kLines % kThreads != 0 && line >= kLines) continue;
        const int first = 16 * vector - reinterpret_cast<uint64_t>(scales_[i][0]) % 16;
        char* const to = ring_of(line) + (start_ + 16 * vector + turn_of(line)) % kScaleRingBytes;
#pragma unroll
        for (int array = 0; array < kShape.weights.scale_arrays; ++array) {
          copy_async_from_line(to + array * kBiasOffset, scales_[i][array] + first,
                               min(max(bytes - first, 0), 16));
        }
      }
    }

    uint32_t depth_, start_;
    /// The place of the thread's first copy in the first stage.
    char* to_;
    const char* codes_[kCopies];
    /// And the biases.
    const char* scales_[kRings][2];
  };

  /// A lane's view of its weights.
  class Reader {
    static constexpr int kScaleRun = kShape.weights.scale_run;
    static constexpr int kRunBytes = kScaleRun * sizeof(Scale);
    using Scales = Words<(kRunBytes + 3) / 4>;

   public:
    /// Those of 32 of k, as they are stored.
    struct Part {
      /// The first factor of a product over 16 of k.
      __forceinline__ void unpack(uint32_t (&a)[4], int slab, int half) const {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const int j = 2 * slab + i % 2;
          const int eight = 2 * half + i / 2;
          if constexpr (F::kIsDense) {
            a[i] = words[2 * slab + half].at[i];
          } else {
            const int group = (first + 8 * eight) / F::kGroupSize % kScaleRun;
            a[i] = F::pair_of_lane(words[j], eight, lane, factor_in(scales[j][0], group),
                                   F::kIsAffine ? factor_in(scales[j][1], group) : 0);
          }
        }
      }

      /// In both halves of a word.
      static __forceinline__ uint32_t factor_in(const Scales& run, int group) {
        const uint32_t word = run.at[group * sizeof(Scale) / 4];
        const uint32_t two = F::factors_of(
            sizeof(Scale) == 2 ? word : __byte_perm(word, 0, group % 4 < 2 ? 0x4140 : 0x4342));
        return twice(two, group % 2);
      }

      /// Its place in the stage.
      int first;
      typename F::Lane lane;
      Words<F::kIsDense ? 4 : F::kBits> words[kOwn];
      /// And the biases.
      Scales scales[kOwn][2];
    };

    __forceinline__ explicit Reader(const Layout& tile) {
      const uint32_t first = warp::number() * 8 * kOwn;
      if constexpr (F::kIsDense) {
        lines_ = kept_shared(Layout::weights_at(0) + (first + warp::lane() % 16) * kPitch +
                             warp::lane() / 16 * 16);
      } else {
        const uint32_t own = first + warp::quad();
        lines_ = kept_shared(Layout::weights_at(0) + own * kPitch);
        rings_ = kept_shared(ring_of(own));
#pragma unroll
        for (int j = 0; j < kOwn; ++j) {
          const auto start = reinterpret_cast<uint64_t>(line_at(tile, own + 8 * j).scales);
          starts_[j] = kept(start % 16 + turn_of(own) + start_in_rings(tile));
        }
      }
    }

    /// The `part`-th of a stage that starts at `k`. The parts come in turn.
    __forceinline__ Part load(int stage, uint32_t k, int part) {
      const char* const lines = lines_ + stage * kShape.weight_bytes() + 4 * F::kBits * part;
#pragma unroll
      for (int j = 0; j < kOwn; ++j) {
        if constexpr (F::kIsDense) {
          warp::load_matrices<false>(last_.words[j].at, lines + j / 2 * 16 * kPitch + j % 2 * 32);
        } else {
          last_.words[j] = *reinterpret_cast<const Words<F::kBits>*>(lines + 8 * j * kPitch);
          if (32 * part % (kScaleRun * F::kGroupSize) == 0)
            load_scales(j, k / kShape.depth * kShape.depth + 32 * part);
        }
      }
      last_.first = 32 * part;
      return last_;
    }

   private:
    __forceinline__ void load_scales(int j, uint32_t k) {
      const uint32_t byte = starts_[j] + k / F::kGroupSize * sizeof(Scale);
      const char* const place = rings_ + 8 * j * kScaleRingBytes + byte % kScaleRingBytes;
#pragma unroll
      for (int array = 0; array < kShape.weights.scale_arrays; ++array) {
        const char* const run = place + array * kBiasOffset;
        if constexpr (kRunBytes < 4) {
          last_.scales[j][array] = {
              *reinterpret_cast<const scalar::Choose<kRunBytes == 1, uint8_t, uint16_t>*>(run)};
        } else {
          last_.scales[j][array] = *reinterpret_cast<const Scales*>(run);
        }
      }
    }

    /// The lane's first line in the first stage, and its ring.
    const char* lines_;
    const char* rings_;
    uint32_t starts_[kOwn];
    Part last_;
  };
};

}  // namespace mlx_like::cuda::projection

// The same as tile_weights_along_k.cuh for weights that lie along n, as they do in a gradient.
//
// A stage has a row of codes for each k. The tensor cores want pairs along k, so a lane joins its
// columns of two rows. Each half of such a pair has a scale of its own. After the codes come the
// scales and then the biases, each in the aligned word that holds it in memory, since no copy is
// smaller: by 16 of k, by span of columns, by the lane of a quad that needs them, and by k.
#pragma once

#include "backend/cuda/kernels/projection/tile_layout.cuh"

namespace mlx_like::cuda::projection {

template <class Layout>
class WeightsAlongN {
  using F = typename Layout::F;
  using Scale = typename F::Scale;
  static constexpr TileShape kShape = Layout::kShape;
  static constexpr int kOwn = Layout::kOwn;
  static constexpr int kPitch = kShape.pitch();
  static constexpr int kSpan = kShape.span(), kSpans = Layout::kLines / kSpan;
  static_assert(Layout::kOutputs == 1);

  /// Counted from the start of the stage.
  static constexpr uint32_t place_of_scale(int array, uint32_t span, uint32_t k) {
    const uint32_t word = k % 8 / 2 * 4 + k % 16 / 8 * 2 + k % 2;
    return kShape.depth * (kPitch + array * 4 * kSpans) + 64 * (k / 16 * kSpans + span) + 4 * word;
  }

  /// From a scale to the one of the next k.
  static __forceinline__ uint32_t scale_stride(const Layout& tile) {
    return static_cast<uint32_t>(tile.matrix(0).k_stride) / F::kGroupSize * sizeof(Scale);
  }

  /// A span past the end repeats the last one.
  static __forceinline__ typename F::Line weights_of_span(const Layout& tile, int span) {
    return tile.weights_from(0, min(span * kSpan, tile.columns - 1));
  }

 public:
  /// Each stage holds its own scales.
  static bool turns_rings_at(uint32_t /*k*/) { return false; }
  static bool overwrites_last_tile_at(uint32_t /*k*/) { return false; }

  template <int kThreads>
  class Copies {
   public:
    __forceinline__ void find(const Layout& tile) {
      depth_ = tile.depth;
      const int byte = thread() % kVectors * 16;
      valid_bytes_ = min(max(tile.columns * F::kBits / 8 - byte, 0), 16);
      codes_ = tile.weights_from(0, 0).codes + byte;
      keep(codes_);
      stride_ = static_cast<uint32_t>(tile.matrix(0).k_stride) / 8 * F::kBits;
      if constexpr (!F::kIsDense) {
        const typename F::Line span = weights_of_span(tile, thread() % kSpans);
        scales_[0] = reinterpret_cast<const char*>(span.scales);
        scales_[1] = reinterpret_cast<const char*>(span.biases);
        scale_stride_ = scale_stride(tile);
      }
    }

    __forceinline__ void warm() const {
      for_each_row<kVectors>([&](uint32_t row) {
        if (row < depth_ && valid_bytes_ > 0) prefetch(codes_ + uint64_t{row} * stride_);
      });
    }

    __forceinline__ void start(int stage, uint32_t k) const {
      if (k >= depth_) return;
      char* const to = Layout::weights_at(stage);
      for_each_row<kVectors>([&](uint32_t row) {
        copy_async_from_line(to + row * kPitch + thread() % kVectors * 16,
                             codes_ + uint64_t{k + row} * stride_,
                             k + row < depth_ ? valid_bytes_ : 0);
      });
      if constexpr (!F::kIsDense) {
        for_each_row<kSpans>([&](uint32_t row) {
#pragma unroll
          for (int array = 0; array < kShape.weights.scale_arrays; ++array) {
            const char* const scale = scales_[array] + uint64_t{k + row} * scale_stride_;
            copy_async<4>(to + place_of_scale(array, thread() % kSpans, row),
                          reinterpret_cast<const void*>(reinterpret_cast<uint64_t>(scale) / 4 * 4),
                          k + row < depth_ ? 4 : 0);
          }
        });
      }
    }

   private:
    /// Of a row.
    static constexpr int kVectors = Layout::kLines * F::kBits / 128;

    static uint32_t thread() { return threadIdx.x % kThreads; }

    /// Those of a stage that the thread has a part in, where kAcross threads share each.
    template <int kAcross>
    static __forceinline__ void for_each_row(const auto& visit) {
      constexpr int kDown = kThreads / kAcross;
      if (kThreads % kAcross != 0 && thread() >= kDown * kAcross) return;
#pragma unroll
      for (int first = 0; first < kShape.depth; first += kDown) {
        const uint32_t row = first + thread() / kAcross;
        if (first + kDown <= kShape.depth || row < kShape.depth) visit(row);
      }
    }

    uint32_t depth_, stride_, scale_stride_;
    int valid_bytes_;
    const char* codes_;
    /// And the biases.
    const char* scales_[2];
  };

  class Reader {
    /// What a lane has of a row.
    static constexpr int kOwnBits = kOwn * F::kBits;
    using Row = Words<(kOwnBits + 31) / 32>;
    /// Then a transposing load joins the rows.
    static constexpr bool kLoadsPairs = kOwnBits == 16 || Layout::kIsInterleaved;

   public:
    struct Part {
      __forceinline__ void unpack(uint32_t (&a)[4], int slab, int half) const {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const int eight = 2 * half + i / 2;
          a[i] = codes_of(2 * slab + i % 2, eight);
          if constexpr (!F::kIsDense) {
            a[i] = F::scaled(a[i], F::factors_of(joined(scales[0], eight)),
                             F::kIsAffine ? joined(scales[1], eight) : 0);
          }
        }
      }

      /// The two halves start with the codes of the lane's j-th column.
      __forceinline__ uint32_t codes_of(int j, int eight) const {
        const int bit = j * F::kBits;
        if constexpr (kLoadsPairs) return pairs[eight] >> (skipped + bit);
        const int first = bit % 16 + F::kBits <= 16 ? bit / 16 * 16 : bit / 8 * 8;
        const uint32_t both_rows =
            __byte_perm(rows[eight][0].at[bit / 32], rows[eight][1].at[bit / 32],
                        0x5410 + first % 32 / 8 * 0x1111);
        return both_rows >> (bit - first);
      }

      __forceinline__ uint32_t joined(const Words<4> (&words)[2], int eight) const {
        const uint32_t* const two = words[eight / 2].at + eight % 2 * 2;
        return __byte_perm(two[0], two[1], selector);
      }

      uint32_t pairs[4];
      /// The bits of another warp at the start of each half.
      uint32_t skipped;
      Row rows[4][2];
      /// And the biases, by 16 of k.
      Words<4> scales[2][2];
      uint32_t selector;
    };

    __forceinline__ explicit Reader(const Layout& tile) {
      const uint32_t k = 2 * warp::in_quad();
      const uint32_t column = Layout::own_column();
      rows_ = kept_shared(Layout::weights_at(0) +
                          (kLoadsPairs ? warp::lane() * kPitch + column * F::kBits / 128 * 16
                                       : k * kPitch + column * F::kBits / 32 * 4));
      shift_ = column * F::kBits % 32;
      if constexpr (!F::kIsDense) {
        scales_ = kept_shared(Layout::weights_at(0) + place_of_scale(0, column / kSpan, k));
        // Four rows further on, a scale has the same place in its word again.
        const auto first = reinterpret_cast<uint64_t>(weights_of_span(tile, column / kSpan).scales);
        const auto byte_of = [&](uint32_t row) { return (first + row * scale_stride(tile)) % 4; };
        selector_ = kept(0x5410 + byte_of(k) * 0x11 + byte_of(k + 1) * 0x1100);
      }
    }

    __forceinline__ Part load(int stage, uint32_t /*k*/, int part) const {
      Part loaded;
      const char* const rows = rows_ + stage * kShape.weight_bytes() + 32 * part * kPitch;
      if constexpr (kLoadsPairs) {
        warp::load_matrices<true>(loaded.pairs, rows);
        loaded.skipped = Layout::kIsInterleaved ? shift_ % 16 : 0;
      } else {
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          loaded.rows[i / 2][i % 2] = row_at(rows + (i / 2 * 8 + i % 2) * kPitch);
        }
      }
#pragma unroll
      for (int i = 0; i < 2 * kShape.weights.scale_arrays; ++i) {
        const uint32_t offset =
            place_of_scale(i / 2, 0, 32 * part + i % 2 * 16) - place_of_scale(0, 0, 0);
        loaded.scales[i / 2][i % 2] =
            *reinterpret_cast<const Words<4>*>(scales_ + stage * kShape.weight_bytes() + offset);
      }
      loaded.selector = selector_;
      return loaded;
    }

   private:
    __forceinline__ Row row_at(const char* first_word) const {
      const auto* const words = reinterpret_cast<const Row*>(first_word);
      if constexpr (kOwnBits % 32 == 0) {
        return *words;
      } else if constexpr (32 % kOwnBits == 0) {
        return {words->at[0] >> shift_};
      } else {
        return {__funnelshift_r(words[0].at[0], words[1].at[0], shift_)};
      }
    }

    /// Where the lane's first codes and scales are in the first stage.
    const char* rows_;
    const char* scales_;
    uint32_t shift_, selector_ = 0;
  };
};

}  // namespace mlx_like::cuda::projection

// How the units of a warp of strips.cuh come into shared memory, and where a lane finds its part.
//
// A stage holds one unit, as two halves of eight lines: one line for each quad. Nothing is copied
// from past the last column or the end of k, so there a stage keeps whatever it had.
#pragma once

#include "backend/cuda/kernels/common/async_copy.cuh"
#include "backend/cuda/kernels/projection/weights.cuh"

namespace mlx_like::cuda::projection {

/// The halves are of one matrix, or of a pair.
template <class F, StripShape kShape, int kOutputs>
class Ring {
  using Scale = typename F::Scale;
  static constexpr int kCount = lane_chunk(F::kBits, F::kGroupSize);
  using Codes = Words<kCount * F::kBits / 32>;

  static constexpr uint32_t scale_bytes(uint32_t chunks) {
    return F::kIsDense ? 0 : chunks / (F::kGroupSize / kCount) * sizeof(Scale);
  }

  static constexpr uint32_t kChunks = 4 * kShape.steps;
  static constexpr int kArrays = F::kIsDense ? 0 : F::kIsAffine ? 2 : 1;
  static constexpr UnitLayout kLayout{kChunks * sizeof(Codes), kArrays, scale_bytes(kChunks),
                                      kShape.is_ragged};
  static constexpr uint32_t kHalfBytes = kLayout.bytes() / 2;
  static constexpr uint32_t kArrayBytes = 8 * kLayout.window();
  static_assert(kLayout.scale_bytes % 4 == 0);

 public:
  static constexpr uint32_t kBytes = kShape.depth * kLayout.bytes();

  /// A quad's line of a unit.
  struct Line {
    Codes codes(int step) const { return own_codes[4 * step]; }

    /// The scale of a chunk, in array 0, or its bias, in array 1, and perhaps the next one too.
    template <class Value>
    Value factor(int array, uint32_t chunk) const {
      return *reinterpret_cast<const Value*>(window + array * kArrayBytes + scale_bytes(chunk));
    }

    const Codes* own_codes;
    const char* window;
  };

  /// `pitch` counts the chunks from one line of a matrix to the next.
  __forceinline__ Ring(char* room, uint32_t pitch) : pitch_(kept(pitch)) {
    // Eight lanes copy two lines, so that they ask for whole lines of the cache. Quads that read
    // together find theirs four apart, and so in different banks.
    codes_to_ = kept_shared(room + warp::lane() / 8 * kLayout.pitch() + first_byte());
    codes_from_ = kept_shared(room + (warp::quad() / 2 + warp::quad() % 2 * 4) * kLayout.pitch() +
                              warp::in_quad() * sizeof(Codes));
    window_ = kept_shared(room + 8 * kLayout.pitch() + warp::quad() * kLayout.window());
  }

  /// Says where in a matrix the first strip starts.
  __forceinline__ void aim(int output, const Matrix& w, uint64_t position) {
    const uint64_t line = uint64_t{pitch_} * kCount;
    auto& from = sources_[output];
    from = {w, position + warp::quad() * line};
    // A quad copies the aligned words that hold its scales. Strips and units are whole words apart.
    skew_ = kShape.is_ragged ? reinterpret_cast<uint64_t>(from.scales) % 4 : 0;
    const int ahead = 4 * warp::in_quad() - static_cast<int>(skew_);
    from.scales += ahead / static_cast<int>(sizeof(Scale));
    from.biases += ahead / 2;
    from.codes = typename F::Line(w, position + warp::lane() / 8 * 2 * line).codes + first_byte();
    from.keep_pointers();
  }

  /// Starts to copy the unit that starts at this column and chunk. So many of each follow.
  __forceinline__ void fill(uint32_t stage, uint32_t column, uint32_t chunk, int columns,
                            uint32_t chunks) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int skipped = kOutputs == 1 ? 8 * half : 0;
      const auto& from = sources_[half % kOutputs];
      const uint32_t first = (column + skipped) * pitch_ + chunk;
      const uint32_t place = (2 * stage + half) * kHalfBytes;
#pragma unroll
      for (int odd = 0; odd < 2; ++odd) {
        copy<kShape.grain, 8 * kShape.grain, kLayout.code_bytes>(
            codes_to_ + place + 4 * odd * kLayout.pitch(),
            reinterpret_cast<const Codes*>(from.codes) + (first + odd * pitch_),
            warp::lane() / 8 * 2 + odd + skipped < columns, first_byte(), chunks * sizeof(Codes));
      }
      const void* const arrays[] = {from.scales, from.biases};
#pragma unroll
      for (int array = 0; array < kArrays; ++array) {
        copy<4, 16, kLayout.window()>(window_ + place + array * kArrayBytes + 4 * warp::in_quad(),
                                      static_cast<const char*>(arrays[array]) + scale_bytes(first),
                                      warp::quad() + skipped < columns, 4 * warp::in_quad(),
                                      skew_ + scale_bytes(chunks));
      }
    }
  }

  __forceinline__ Line line(uint32_t stage, int half) const {
    const uint32_t place = (2 * stage + half) * kHalfBytes;
    return {reinterpret_cast<const Codes*>(codes_from_ + place), window_ + skew_ + place};
  }

 private:
  static uint32_t first_byte() { return warp::lane() % 8 * kShape.grain; }

  /// The lane's pieces of a line of up to kMost bytes. Both addresses are those of byte `start`.
  template <int kPiece, int kStride, int kMost>
  static __forceinline__ void copy(char* to, const void* from, bool exists, uint32_t start,
                                   uint32_t end) {
#pragma unroll
    for (int byte = 0; byte < kMost; byte += kStride) {
      if (exists && start + byte < end)
        copy_async<kPiece>(to + byte, static_cast<const char*>(from) + byte);
    }
  }

  const uint32_t pitch_;
  char* codes_to_;
  const char* codes_from_;
  char* window_;
  /// How far into a word the scales of the quad's line start, and its biases too.
  uint32_t skew_ = 0;
  typename F::Line sources_[kOutputs];
};

}  // namespace mlx_like::cuda::projection

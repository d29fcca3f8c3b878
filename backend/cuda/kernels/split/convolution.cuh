// The form (tiles.cuh) of a convolution. Its members mean what they do in matrices.cuh.
#pragma once

#include "backend/cuda/kernels/split/tiles.cuh"

namespace mlx_like::cuda::split {

struct Convolution {
  using Parameters = ConvolutionParameters;
  static constexpr int kAxes = Parameters::kAxes;

  /// A point of the padded input, which is also the point of the output whose window starts there.
  struct Point {
    __forceinline__ Point(const Parameters& p, uint32_t line) : image(p.first_line + line) {
#pragma unroll
      for (int axis = kAxes - 1; axis >= 0; --axis) {
        coordinates[axis] = image % p.axes[axis].padded;
        image /= p.axes[axis].padded;
      }
    }

    // Both give its channels, or null if it lies outside.
    __forceinline__ const float* in_input(const Parameters& p) const {
      const int64_t position = position_in(p, &Parameters::Axis::input, true);
      return position < 0 ? nullptr : p.input + position * p.b.depth;
    }
    __forceinline__ float* in_output(const Parameters& p) const {
      const int64_t position = position_in(p, &Parameters::Axis::output, false);
      return position < 0 ? nullptr : p.out + position * p.b.lines;
    }

    __forceinline__ Point at_tap(const Parameters& p, uint32_t tap) const {
      Point point = *this;
#pragma unroll
      for (int axis = kAxes - 1; axis >= 0; --axis) {
        point.coordinates[axis] += tap % p.axes[axis].taps * p.axes[axis].dilation;
        tap /= p.axes[axis].taps;
      }
      return point;
    }

    uint32_t image;
    uint32_t coordinates[kAxes];

   private:
    __forceinline__ int64_t position_in(const Parameters& p, uint32_t Parameters::Axis::*extent,
                                        bool is_padded) const {
      bool exists = image < p.batch;
      int64_t position = image;
#pragma unroll
      for (int axis = 0; axis < kAxes; ++axis) {
        // A negative one wraps round, to beyond any extent.
        const uint32_t coordinate = coordinates[axis] - (is_padded ? p.axes[axis].padding : 0);
        exists &= coordinate < p.axes[axis].*extent;
        position = position * (p.axes[axis].*extent) + coordinate;
      }
      return exists ? position : -1;
    }
  };

  static __forceinline__ void make_panels(const Parameters& p) {
    if (blockIdx.x < panels_of(p.b)) return make_panel(p.b, blockIdx.x);
    const uint32_t panel = (blockIdx.x - panels_of(p.b)) / p.b.steps;
    const uint32_t step = (blockIdx.x - panels_of(p.b)) % p.b.steps;
    const uint32_t k = step * kStepDepth + own_vector() * kVectorElements;
    const float* const channels = Point(p, panel * kLines + own_line()).in_input(p);
    split_vector(channels + k, 1, channels != nullptr ? static_cast<int32_t>(p.b.depth - k) : 0,
                 p.has_vectors != 0,
                 p.parts + (uint64_t{step} * kPanelRuns * p.panel_count + panel) * kRunBytes,
                 p.panel_count * kLines);
  }

  class Cursor {
   public:
    static constexpr int kAdjacentRuns = 1;

    __forceinline__ void start(const Parameters& p, const Place& place) {
      pitch_ = p.panel_count * kRunBytes;
      a_ = p.parts + place.down * kRunBytes;
      b = panel_at(p.b, 0, place.across);
      step_ = 0;
#pragma unroll
      for (uint32_t& tap : taps_) tap = 0;
    }

    __forceinline__ bool advance(const Parameters& p) {
      a_ += kPanelRuns * pitch_;
      b += kPanelBytes;
      if (++step_ < p.b.steps) return true;
      step_ = 0;
      a_ -= p.b.steps * kPanelRuns * pitch_;
      b += (p.b.panel_count - 1) * p.b.steps * kPanelBytes;
      uint32_t between_points = kVectorBytes;
#pragma unroll
      for (int axis = kAxes - 1; axis >= 0; --axis) {
        const uint32_t between_taps = between_points * p.axes[axis].dilation;
        if (++taps_[axis] < p.axes[axis].taps) {
          a_ += between_taps;
          return true;
        }
        a_ -= (taps_[axis] - 1) * between_taps;
        taps_[axis] = 0;
        between_points *= p.axes[axis].padded;
      }
      return false;
    }

    const char* run_of_a(uint32_t run) const { return a_ + run * pitch_; }

    const char* b;

   private:
    const char* a_;
    /// The workspace is small enough for 32 bits.
    uint32_t pitch_;
    uint32_t step_;
    uint32_t taps_[kAxes];
  };

  struct Row {
    __forceinline__ Row(const Parameters& p, uint32_t /*matrix*/, uint32_t line)
        : point(p, line), out(point.in_output(p)) {}

    Point point;
    float* out;
    static constexpr const float* addend = nullptr;
  };

  template <class Visit>
  static __forceinline__ void for_each_line(const Parameters& p, const Row (&rows)[2],
                                            const Visit& visit) {
#pragma unroll 1
    for (uint32_t tap = 0; tap < p.b.matrices; ++tap) {
      visit(rows[0].point.at_tap(p, tap).in_input(p), rows[1].point.at_tap(p, tap).in_input(p), 1,
            tap);
    }
  }
};

}  // namespace mlx_like::cuda::split

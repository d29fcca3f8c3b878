// Convolutions as plain sums. Neighbouring threads take neighbouring channels.
#pragma once

#include "backend/cuda/kernels/convolution/parameters.h"
#include "mlx_like/base/scalar_traits.h"

namespace mlx_like::cuda {

__forceinline__ float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
__forceinline__ double multiply_add(double a, double b, double c) { return fma(a, b, c); }

/// Takes the last digit, in this base, off a number.
template <class Index>
__forceinline__ Index take_digit(Index& number, Index base) {
  if (base == 1) return 0;
  const Index rest = number / base;
  const Index digit = number - rest * base;
  number = rest;
  return digit;
}

/// A point on three axes, and how often they have all been run through.
template <class Index>
struct Odometer {
  __forceinline__ Odometer(Index number, Index depth, Index height, Index width)
      : extents{depth, height, width} {
#pragma unroll
    for (int i = 2; i >= 0; --i) at[i] = take_digit(number, extents[i]);
    laps = number;
  }

  __forceinline__ void advance() {
#pragma unroll
    for (int i = 2; i >= 0; --i) {
      if (++at[i] < extents[i]) return;
      at[i] = 0;
    }
    ++laps;
  }

  Index extents[3];
  Index at[3];
  Index laps;
};

/// T is the arrays' type, Wide the sums', and Index a signed type that holds every offset.
template <class T, class Wide, class Index>
class DirectConvolution {
 public:
  __forceinline__ explicit DirectConvolution(const ConvolutionParameters& p)
      : p_(p), task_(static_cast<Index>(blockIdx.x) * blockDim.x + threadIdx.x) {
    if (p.shares > 1) {
      share_ = task_;
      task_ = take_digit<Index>(share_, p.tasks);
    }
    first_ = share_ * static_cast<Index>(p.share_terms);
    last_ = min(first_ + static_cast<Index>(p.share_terms), static_cast<Index>(p.terms));
  }

  __forceinline__ bool has_work() const { return task_ < p_.tasks && share_ < p_.shares; }

  __forceinline__ void make_result() const { make_strip<false>(); }
  __forceinline__ void make_image() const { make_strip<true>(); }

  __forceinline__ void make_filter() const {
    const Index inputs = p_.image_channels;
    const Index outputs = p_.groups * p_.result_channels;
    const Index pitch = p_.groups * p_.image_channels;
    Index number = task_;
    const Index input = take_digit(number, inputs);
    const Index output = take_digit(number, outputs);
    const Odometer<Index> tap(number, axis(0).taps, axis(1).taps, axis(2).taps);
    const T* const image = static_cast<const T*>(p_.image) +
                           output / static_cast<Index>(p_.result_channels) * inputs + input;
    const T* const result = static_cast<const T*>(p_.result) + output;
    Odometer<Index> position(first_, axis(0).result, axis(1).result, axis(2).result);
    Wide sum = 0;
#pragma unroll 4
    for (Index term = first_; term < last_; ++term, position.advance()) {
      Index from = position.laps;
      bool is_inside = true;
#pragma unroll
      for (int i = 0; i < 3; ++i) {
        const Index at = image_position(i, position.at[i], tap.at[i]);
        is_inside = is_inside && at >= 0 && at < axis(i).image;
        from = is_inside ? from * axis(i).image + at : 0;
      }
      const Wide added = multiply_add(Wide(image[from * pitch]), Wide(result[term * outputs]), sum);
      if (is_inside) sum = added;
    }
    store(p_.filter, (output * tap_count() + number) * inputs + input, sum);
  }

 private:
  struct Axis {
    Index image, taps, result, stride, padding, dilation;
  };

  __forceinline__ Axis axis(int i) const {
    const ConvolutionParameters::Axis& a = p_.axes[i];
    return {Index(a.image),  Index(a.taps),    Index(a.result),
            Index(a.stride), Index(a.padding), Index(a.dilation)};
  }

  __forceinline__ Index tap_count() const { return axis(0).taps * axis(1).taps * axis(2).taps; }

  __forceinline__ Index image_position(int i, Index result_position, Index tap) const {
    return result_position * axis(i).stride + tap * axis(i).dilation - axis(i).padding;
  }

  /// Turns a position of what is made into the one that a tap joins it to, if there can be any.
  template <bool kMakesImage>
  __forceinline__ bool follow(int i, Index& position, Index tap) const {
    if constexpr (kMakesImage) {
      position += axis(i).padding - tap * axis(i).dilation;
      return take_digit(position, axis(i).stride) == 0;
    } else {
      position = image_position(i, position, tap);
      return true;
    }
  }

  /// A strip of the image has positions that lie a stride apart, since those use the same taps.
  template <bool kMakesImage>
  __forceinline__ void make_strip() const {
    const auto target_extent = [&](int i) { return kMakesImage ? axis(i).image : axis(i).result; };
    const auto source_extent = [&](int i) { return kMakesImage ? axis(i).result : axis(i).image; };
    const Index target_step = kMakesImage ? axis(2).stride : 1;
    const Index source_step = kMakesImage ? 1 : axis(2).stride;
    const Index targets = kMakesImage ? p_.image_channels : p_.result_channels;
    const Index sources = kMakesImage ? p_.result_channels : p_.image_channels;
    const Index groups = p_.groups;
    const Index inputs = p_.image_channels;
    const Index filter_pitch = tap_count() * inputs;

    Index line = task_;
    const Index channel = take_digit(line, groups * targets);
    Index strip = take_digit<Index>(line, p_.strips);
    const Index phase = take_digit(strip, min(target_step, target_extent(2)));
    Index example = line;
    const Index y = take_digit(example, target_extent(1));
    const Index z = take_digit(example, target_extent(0));
    const Index x = phase + strip * kStripLength * target_step;
    Index group = channel;
    const Index member = take_digit(group, targets);

    const T* const source =
        static_cast<const T*>(kMakesImage ? p_.result : p_.image) + group * sources;
    const T* const filter =
        static_cast<const T*>(p_.filter) +
        (kMakesImage ? group * sources * filter_pitch + member : channel * filter_pitch);
    Wide sums[kStripLength] = {};
    Odometer<Index> tap(first_, axis(0).taps, axis(1).taps, axis(2).taps);
#pragma unroll 1
    for (Index term = first_; term < last_; ++term, tap.advance()) {
      Index at[3] = {z, y, x};
      if (!follow<kMakesImage>(0, at[0], tap.at[0]) || at[0] < 0 || at[0] >= source_extent(0) ||
          !follow<kMakesImage>(1, at[1], tap.at[1]) || at[1] < 0 || at[1] >= source_extent(1) ||
          !follow<kMakesImage>(2, at[2], tap.at[2])) {
        continue;
      }
      const Index start =
          ((example * source_extent(0) + at[0]) * source_extent(1) + at[1]) * source_extent(2);
      bool is_inside[kStripLength];
      Index offsets[kStripLength];
#pragma unroll
      for (int j = 0; j < kStripLength; ++j) {
        const Index from = at[2] + j * source_step;
        is_inside[j] = from >= 0 && from < source_extent(2);
        offsets[j] = (is_inside[j] ? start + from : start) * (groups * sources);
      }
#pragma unroll 1
      for (Index c = 0; c < sources; ++c) {
        const Wide weight = filter[term * inputs + (kMakesImage ? c * filter_pitch : c)];
#pragma unroll
        for (int j = 0; j < kStripLength; ++j) {
          const Wide added = multiply_add(Wide(source[offsets[j] + c]), weight, sums[j]);
          if (is_inside[j]) sums[j] = added;
        }
      }
    }
#pragma unroll
    for (int j = 0; j < kStripLength; ++j) {
      const Index to = x + j * target_step;
      if (to >= target_extent(2)) break;
      store(kMakesImage ? p_.image : p_.result,
            (line * target_extent(2) + to) * (groups * targets) + channel, sums[j]);
    }
  }

  __forceinline__ void store(void* out, Index element, Wide sum) const {
    if (p_.shares > 1) {
      static_cast<Wide*>(p_.partials)[share_ * p_.elements + element] = sum;
    } else {
      static_cast<T*>(out)[element] = T(sum);
    }
  }

  const ConvolutionParameters& p_;
  Index task_;
  Index share_ = 0;
  /// This thread's terms.
  Index first_, last_;
};

template <class T, class Wide>
__forceinline__ void add_shares(const AddSharesParameters& p) {
  const int64_t element = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (element >= p.elements) return;
  const Wide* const partials = static_cast<const Wide*>(p.partials) + element;
  Wide sum = 0;
#pragma unroll 16
  for (int64_t share = 0; share < p.shares; ++share) sum += partials[share * p.elements];
  static_cast<T*>(p.out)[element] = T(sum);
}

}  // namespace mlx_like::cuda

// Routine::convolution. Three row-major arrays of one floating dtype take part:
//
//   image   (batch, positions..., groups × image channels)
//   filter  (groups × result channels, taps..., image channels)
//   result  (batch, positions..., groups × result channels)
//
// Along each of one to three axes, tap k joins the result's position p to the image's position
// p × stride + k × dilation − padding, if there is one. The routine makes any one of the three from
// the other two, which are its inputs in the order above: each element is the sum of the products
// of the pairs that it is joined to, in float32 or wider. So each form's derivatives are the
// others.
//
// The parameters are each axis's stride, padding and dilation. Padding may be negative, and the
// extents need not fit each other.
#pragma once

#include <array>

#include "mlx_like/runtime/routine.h"

namespace mlx_like {

/// One run.
struct Convolution {
  /// The three arrays.
  enum class Part : uint8_t { image, filter, result };

  /// The routine's options.
  struct Options {
    Part made;
    /// Whether it is depthwise, and too little work to repay a library's plan for each shape.
    bool is_light;
  };

  /// The extents and parameters along one axis of positions.
  struct Axis {
    /// The padding at the far end that gives the result its extent. If several do, the one nearest
    /// to that of the near end.
    int64_t far_padding() const;
    /// Libraries take only an axis that is padded alike at both ends.
    bool is_even() const { return padding >= 0 && far_padding() == padding; }

    int64_t image = 1, taps = 1, result = 1;
    int64_t stride = 1, padding = 0, dilation = 1;
  };

  /// A convolution over fewer axes has leading ones of extent 1.
  static constexpr int kAxes = 3;

  /// The part that an input is.
  static constexpr Part input_part(Part made, size_t input) {
    return static_cast<Part>(input + (input >= static_cast<size_t>(made) ? 1 : 0));
  }

  /// Reads the operands and parameters.
  explicit Convolution(const RoutineRun& run);

  /// Of each channel, over the whole batch.
  int64_t image_positions() const { return batch * axes[0].image * axes[1].image * axes[2].image; }
  int64_t result_positions() const {
    return batch * axes[0].result * axes[1].result * axes[2].result;
  }
  /// Of one filter, over all the axes.
  int64_t taps() const { return axes[0].taps * axes[1].taps * axes[2].taps; }

  Part made;
  Dtype dtype;
  std::byte* image;
  std::byte* filter;
  std::byte* result;
  int64_t batch, groups;
  /// In each group.
  int64_t image_channels, result_channels;
  /// The arrays' own axes are the last of these.
  std::array<Axis, kAxes> axes;
};

}  // namespace mlx_like

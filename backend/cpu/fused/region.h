#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "backend/cpu/fused/tiling.h"
#include "backend/cpu/loops/loops.h"
#include "mlx_like/runtime/step.h"

namespace mlx_like::cpu {

/// Where a tile's elements lie in an operand.
class Region {
 public:
  Region(const Access& access, const Tile& tile, const Arguments& arguments)
      : offset_(arguments[access.offset]) {
    int64_t packed_stride = 1;
    for (const Tile::Span& span : tile.spans) {
      const int64_t stride = arguments[access.strides[span.axis]];
      offset_ += span.start * stride;
      if (span.extent == 1) continue;
      if (rank_ > 0 && stride == axes_[rank_ - 1].from_stride * axes_[rank_ - 1].extent) {
        axes_[rank_ - 1].extent *= span.extent;
      } else {
        axes_[rank_++] = {span.extent, packed_stride, stride};
      }
      packed_stride *= span.extent;
    }
  }

  /// The position of the first element.
  int64_t offset() const { return offset_; }
  /// Whether it is one element, repeated.
  bool is_single() const { return rank_ == 0 || (rank_ == 1 && axes_[0].from_stride == 0); }
  /// Whether it is laid out as a register is.
  bool is_packed() const { return rank_ == 1 && axes_[0].from_stride == 1; }

  // `first` is the address of the first element, and `size` the bytes of each.
  void read(std::byte* packed, const std::byte* first, size_t size, const Loops& loops) const;
  void write(std::byte* first, const std::byte* packed, bool is_single_value, size_t size,
             const Loops& loops) const;

  /// Lists the position of every element.
  void list_positions(int64_t* positions) const;

 private:
  /// Each axis at least doubles a tile's size.
  using Axes = std::array<CopyAxis, std::bit_width(kBlockBytes)>;

  int64_t offset_;
  int rank_ = 0;
  Axes axes_;  // of a copy to a register, fastest first
};

/// Copies a plane, along whichever of its axes is the quicker.
void copy_2d(std::byte* to, const std::byte* from, CopyAxis a, CopyAxis b, const Movers& movers);

}  // namespace mlx_like::cpu

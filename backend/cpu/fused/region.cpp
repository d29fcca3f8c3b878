#include "backend/cpu/fused/region.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

namespace mlx_like::cpu {
namespace {

constexpr CopyAxis kNoAxis{1, 0, 0};

/// An inner loop has to be long enough to repay its start, and should then stay close in memory.
bool is_better_inner(const CopyAxis& a, const CopyAxis& b) {
  constexpr int64_t kLongEnough = 8;
  if (std::min(a.extent, b.extent) < kLongEnough) return a.extent > b.extent;
  return std::abs(a.to_stride) + std::abs(a.from_stride) <
         std::abs(b.to_stride) + std::abs(b.from_stride);
}

void copy_planes(std::byte* to, const std::byte* from, const CopyAxis* axes, int rank, int64_t size,
                 const Movers& movers) {
  if (rank <= 2) {
    movers.copy(to, from, rank > 0 ? &axes[0] : &kNoAxis, rank > 1 ? &axes[1] : &kNoAxis);
    return;
  }
  const CopyAxis& outer = axes[rank - 1];
  for (int64_t i = 0; i < outer.extent; ++i) {
    copy_planes(to + i * outer.to_stride * size, from + i * outer.from_stride * size, axes,
                rank - 1, size, movers);
  }
}

void copy_box(std::byte* to, const std::byte* from, CopyAxis* axes, int rank, size_t size,
              const Loops& loops) {
  for (int place = 0; place < std::min(rank - 1, 2); ++place) {
    std::swap(axes[place], *std::min_element(axes + place, axes + rank, is_better_inner));
  }
  copy_planes(to, from, axes, rank, static_cast<int64_t>(size), loops.of_size(size));
}

}  // namespace

void Region::read(std::byte* packed, const std::byte* first, size_t size,
                  const Loops& loops) const {
  Axes axes;
  std::copy_n(axes_.begin(), rank_, axes.begin());
  copy_box(packed, first, axes.data(), rank_, size, loops);
}

void Region::write(std::byte* first, const std::byte* packed, bool is_single_value, size_t size,
                   const Loops& loops) const {
  Axes axes;
  for (int i = 0; i < rank_; ++i) {
    axes[i] = {axes_[i].extent, axes_[i].from_stride, is_single_value ? 0 : axes_[i].to_stride};
  }
  copy_box(first, packed, axes.data(), rank_, size, loops);
}

void Region::list_positions(int64_t* positions) const {
  const CopyAxis inner = rank_ > 0 ? axes_[0] : kNoAxis;
  const int64_t offset = offset_;
  for (int64_t i = 0; i < inner.extent; ++i) positions[i] = offset + i * inner.from_stride;
  for (int outer = 1; outer < rank_; ++outer) {
    const auto [extent, listed, stride] = axes_[outer];
    for (int64_t step = 1; step < extent; ++step) {
      for (int64_t i = 0; i < listed; ++i) {
        positions[step * listed + i] = positions[i] + step * stride;
      }
    }
  }
}

void copy_2d(std::byte* to, const std::byte* from, CopyAxis a, CopyAxis b, const Movers& movers) {
  if (is_better_inner(b, a)) std::swap(a, b);
  movers.copy(to, from, &a, &b);
}

}  // namespace mlx_like::cpu

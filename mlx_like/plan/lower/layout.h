// Views as index arithmetic.
#pragma once

#include <optional>

#include "mlx_like/base/shape.h"
#include "mlx_like/plan/key/symbols.h"

namespace mlx_like::plan {

/// Maps the indices of some shape to a position: offset + Σ index × stride. An axis of extent 1
/// always has the stride `zero()`, so it broadcasts as it is.
struct Layout {
  Sym offset = 0;
  Syms strides;

  bool operator==(const Layout&) const = default;
};

/// For each axis of a view, the axis of its source, or kNewAxis for one that repeats the source.
/// It describes a transpose, a squeeze, new axes and a broadcast alike.
using AxisMap = SmallVector<int>;
inline constexpr int kNewAxis = -1;

/// Aligns the source's axes with the view's last ones.
AxisMap trailing_axes(size_t source_rank, size_t view_rank);
/// Drops the source's axes that are in the mask.
AxisMap axes_without(AxisMask dropped, size_t source_rank);
/// Makes the view's axes that are in the mask new ones.
AxisMap axes_with_new(AxisMask added, size_t view_rank);

/// A shape or strides under an axis map, with `fill` for the new axes.
Syms pick(const Syms& source, const AxisMap& axes, Sym fill);

Layout row_major(Symbols& symbols, const Syms& shape);
bool is_row_major(Symbols& symbols, const Layout& layout, const Syms& shape);

Layout sliced(Symbols& symbols, const Layout& layout, const Syms& starts, const Syms& steps,
              const Syms& counts);

/// Null if no strides can express the new shape.
std::optional<Layout> reshaped(Symbols& symbols, const Layout& layout, const Syms& from,
                               const Syms& to);

}  // namespace mlx_like::plan

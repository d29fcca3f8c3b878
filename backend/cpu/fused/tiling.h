// How a step's space is cut into tiles: boxes of points whose values fit in a register.
#pragma once

#include <cstdint>

#include "backend/cpu/fused/loop_program.h"
#include "mlx_like/base/small_vector.h"
#include "mlx_like/runtime/step.h"

namespace mlx_like::cpu {

struct Tile {
  struct Span {
    int axis;
    int64_t start;
    int64_t extent;
  };

  /// In the order of a register's layout, fastest first.
  SmallVector<Span, 8> spans;
  int64_t size = 1;
  /// The row-major position of its first point, among the axes that it spans.
  int64_t position = 0;
};

/// The product of two tiles on different axes.
Tile nest(const Tile& inner, const Tile& outer);

/// Some consecutive axes, cut into tiles.
struct Grid {
  struct Cut {
    int axis;
    int64_t extent;
    int64_t step = 1;
    int64_t count = extent;
  };

  /// Innermost first, and without the axes of extent 1.
  SmallVector<Cut> cuts;
  int64_t point_count = 1;
  int64_t tile_count = 1;
  int64_t tile_size = 1;

  /// Tiles are numbered in row-major order.
  Tile tile(int64_t number) const;
};

/// It depends on extents and strides alone, and so does the order in which a row is reduced.
struct Tiling {
  Tiling(const LoopProgram& loop_program, const FusedStep& step, const Arguments& arguments);

  /// The kept axes. The rows of a tile are worked on together.
  Grid rows;
  /// The reduced axes. Each tile is an unbroken piece of the row.
  Grid pieces;
  /// Whether neighbours in a register belong to neighbouring rows, and not to the same row.
  bool across_rows = false;
};

}  // namespace mlx_like::cpu

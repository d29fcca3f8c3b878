// The form (tiles.cuh) of a batch of matrix products.
#pragma once

#include "backend/cuda/kernels/split/tiles.cuh"

namespace mlx_like::cuda::split {

struct Matrices {
  using Parameters = MatrixParameters;

  static __forceinline__ void make_panels(const Parameters& p) {
    const bool is_a = blockIdx.x < panels_of(p.a);
    make_panel(is_a ? p.a : p.b, is_a ? blockIdx.x : blockIdx.x - panels_of(p.a));
  }

  class Cursor {
   public:
    /// How many runs of a panel of a follow one another in memory.
    static constexpr int kAdjacentRuns = kPanelRuns;

    __forceinline__ void start(const Parameters& p, const Place& place) {
      a_ = panel_at(p.a, place.matrix, place.down);
      b = panel_at(p.b, place.matrix, place.across);
      steps_left_ = p.b.steps;
    }

    /// False at the end of the tile.
    __forceinline__ bool advance(const Parameters& /*p*/) {
      a_ += kPanelBytes;
      b += kPanelBytes;
      return --steps_left_ != 0;
    }

    const char* run_of_a(uint32_t run) const { return a_ + run * kRunBytes; }

    const char* b;

   private:
    const char* a_;
    uint32_t steps_left_;
  };

  struct Row {
    __forceinline__ Row(const Parameters& p, uint32_t matrix, uint32_t line)
        : matrix(matrix), line(line) {
      if (line >= p.a.lines) return;
      out = p.out + matrix * p.out_matrix_stride + line * p.out_row_stride;
      if (p.addend != nullptr)
        addend = p.addend + matrix * p.addend_matrix_stride + line * p.addend_row_stride;
    }

    uint32_t matrix, line;
    /// Null if the output has no such row.
    float* out = nullptr;
    const float* addend = nullptr;
  };

  /// For each matrix of b that two rows sum over, calls `visit` with the line of a that each
  /// multiplies it by, or null; with their stride; and with the matrix's number.
  template <class Visit>
  static __forceinline__ void for_each_line(const Parameters& p, const Row (&rows)[2],
                                            const Visit& visit) {
    const auto line_of = [&](const Row& row) {
      const int64_t offset = row.matrix * p.a.matrix_stride + row.line * p.a.line_stride;
      return row.out != nullptr ? p.a.elements + offset : nullptr;
    };
    visit(line_of(rows[0]), line_of(rows[1]), p.a.k_stride, rows[0].matrix);
  }
};

}  // namespace mlx_like::cuda::split

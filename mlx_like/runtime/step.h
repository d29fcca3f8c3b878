// Steps: the work that a backend is given.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "mlx_like/base/small_vector.h"
#include "mlx_like/runtime/program.h"

namespace mlx_like {

/// Names a number that is bound anew on each run: an extent, a stride, an offset or a scalar.
using Param = uint32_t;

/// Where a step finds its elements: at offset + Σ index × stride in a buffer, counted in elements.
/// Strides may be zero or negative. A buffer that is written overlaps none of another number.
struct Access {
  uint32_t buffer = 0;
  Param offset = 0;
  SmallVector<Param> strides;
};

// No step has an extent of zero.

/// Runs a program. Axes that could be merged have been, and extents of 1 dropped where possible.
struct FusedStep {
  std::shared_ptr<const Program> program;
  SmallVector<Param> extents;
  std::vector<Access> operands;
  std::vector<Param> scalars;
};

/// out = a b for each point of `batch`, in an inexact dtype, accumulated in float32 or wider.
///
/// Strides list the batch axes and then the matrix's two. `out` has a column stride of 1. Its rows
/// may be padded, and its matrices may have gaps between them or interleave their rows. Each of
/// `a` (m × k) and `b` (k × n) is as BLAS wants it: either its column stride is 1 and its row
/// stride at least its width, or its row stride is 1 and its column stride at least its height.
struct MatmulStep {
  Dtype dtype = float32;
  SmallVector<Param> batch;
  Param m = 0, n = 0, k = 0;
  Access a, b, out;
  /// Whether `out` receives the sums of a half dtype unrounded, as float32.
  bool widens = false;

  /// That of `out`.
  Dtype out_dtype() const { return widens ? float32 : dtype; }
};

/// target[rows[i], :] = combine(target[rows[i], :], updates[i, :]) for i = 0 … count − 1, in an
/// order that is the same on every run; in an assignment the last wins. Half types accumulate in
/// float32.
///
/// `target` is height × width and `updates` count × width, both row-major; `rows` is int64, within
/// the height. None of the three has strides.
struct ScatterStep {
  Combine combine = Combine::add;
  Dtype dtype = float32;
  Param count = 0, height = 0, width = 0;
  Access target, rows, updates;
};

enum class Routine : uint8_t;

/// A routine's options, as `words_of` packs them.
using Words = SmallVector<int64_t, 2>;

/// Runs a routine (routine.h). The outputs overlap no input. They are row-major and aligned to
/// kBufferAlignment, unless its header says otherwise.
struct RoutineStep {
  /// An input or an output.
  struct Operand {
    Dtype dtype = float32;
    SmallVector<Param> shape;
    Access access;
  };

  Routine routine{};
  /// These are the same on every run, and so may select a kernel.
  Words options;
  SmallVector<Param> parameters;
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
};

/// Projections (routines/projection.h) that differ only in their weights and outputs, with the
/// kernels around them. It means what `parts_of` lists, and a backend may run it that way.
struct ProductStep {
  /// Stores all of x's buffer, and perhaps more. The other parts read only x of what it stores, and
  /// write nothing that it touches.
  std::optional<FusedStep> prologue;
  std::vector<RoutineStep> projections;
  /// Loads the outputs, which have one shape, point by point in row-major order, and writes nothing
  /// that the projections read. It may reduce over a row's gathered products, after the columns.
  std::optional<FusedStep> epilogue;
  /// Whether anything else reads x, or an output. If not, those need never reach memory.
  bool keeps_x = true;
  bool keeps_outputs = true;
};

/// A backend must run the first four kinds, and the last if it `fuses_products`.
using Step = std::variant<FusedStep, MatmulStep, ScatterStep, RoutineStep, ProductStep>;

/// The prologue, the projections and the epilogue, in that order.
std::vector<Step> parts_of(const ProductStep& step);

/// Every buffer, and the scratch, starts at a multiple of this.
inline constexpr size_t kBufferAlignment = 256;

/// What one run binds to its steps' parameters and buffer numbers.
struct Arguments {
  const int64_t* params = nullptr;
  size_t param_count = 0;
  std::byte* const* buffers = nullptr;
  size_t buffer_count = 0;
  /// Uninitialised memory on the device, of the size that the executable asked for.
  std::byte* scratch = nullptr;

  /// A parameter's value in this run.
  int64_t operator[](Param param) const { return params[param]; }

  /// The element whose indices are all zero.
  std::byte* origin(const Access& access, Dtype dtype) const {
    return buffers[access.buffer] + params[access.offset] * static_cast<int64_t>(size_of(dtype));
  }
};

}  // namespace mlx_like

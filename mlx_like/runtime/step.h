// Steps: the work that a backend is given.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "mlx_like/base/scalar_quantization.h"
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

/// Which weights each point of a product's batch meets.
enum class WeightSelection : uint8_t {
  /// One matrix serves them all.
  shared,
  /// The selector names a matrix for each, and is in range.
  gathered,
  /// x and the weights are one dense matrix each. For each point, the selector holds the first l
  /// to sum and one past the last. Both are within 0 … k.
  segments,
  /// BLAS's strided batch, of one dense `Weights`, in which x, the weights and `out` all have
  /// strides for the batch axes. Only here may the dtype be complex, and x and `out` not row-major.
  /// In x and in the weights, either the column stride is 1 and the row stride at least the width,
  /// or the row stride is 1 and the column stride at least the height. `out` has a column stride
  /// of 1. Its rows may be padded, and its matrices may have gaps or interleave their rows.
  strided,
};

/// How a product finds its weights. These are the same on every run, and so may select a kernel.
struct ProductOptions {
  WeightFormat format = {};
  /// Whether packed weights are stored as (n, k), or else as (k, n). True for dense ones.
  bool along_k = true;
  WeightSelection selection = WeightSelection::shared;
  /// Whether shared weights meet more than ProductStep::kFewRows rows.
  bool has_many_rows = false;
};

/// Multiplies x (m × k) by one or more weights (k × n) for each point of `batch`, and accumulates
/// in float32 or wider:
///
///     out[…, i, j] = Σ x[…, i, l] · weights[…, l, j], for l < k
///
/// A backend may run the prologue, each product and the epilogue one by one (product.h). It gets
/// several weights, a prologue or an epilogue only if its ProductCapabilities ask for them.
struct ProductStep {
  /// With no more rows than this, reading the weights costs more than multiplying by them.
  static constexpr int64_t kFewRows = 64;
  /// The most weights in a step, and the most points of its prologue.
  static constexpr size_t kMaxWeights = 4;
  static constexpr int64_t kMaxProloguePoints = 16384;

  /// A matrix, or a stack for the selector to choose from, and where its product goes.
  struct Weights {
    Param n = 0;
    /// How many the selector chooses from; 1 unless they are gathered.
    Param matrices = 0;
    /// Dense ones have any strides for (k, n), after one for the stack if they are gathered.
    /// Packed ones are row-major, as are their scales and biases, and none of those has strides.
    Access values = {};
    /// One for each group of packed values, if the format has them.
    std::optional<Access> scales = {}, biases = {};
    /// It has strides for (m, n), and overlaps no input.
    Access out = {};
  };

  /// For gathered weights, and for segments.
  struct Selector {
    /// Row-major int64, with no strides.
    Access indices = {};
    /// How many (m, k) there are in x. Each serves equally many points of the batch in a row.
    Param x_matrices = 0;
  };

  /// That of the outputs.
  Dtype out_dtype() const { return widens ? float32 : dtype; }
  /// Those in which the weights' values and scales are stored. Biases have `dtype`.
  Dtype values_dtype() const { return options.format.is_dense() ? dtype : uint32; }
  Dtype scales_dtype() const { return options.format.has_biases() ? dtype : uint8; }

  /// Whether the epilogue works in place, as one that adds a bias does. Its first operand then
  /// loads the only output, its last stores over that, and the others are loads of other buffers.
  bool updates_output() const {
    return epilogue && epilogue->operands.back().buffer == weights[0].out.buffer;
  }

  ProductOptions options = {};
  /// That of x. Packed weights are unpacked to it, and then it is not float64.
  Dtype dtype = float32;
  /// Whether the outputs receive the sums of a half dtype unrounded, as float32.
  bool widens = false;
  SmallVector<Param> batch = {};
  Param m = 0, k = 0;
  /// It has strides for (m, k).
  Access x = {};
  std::vector<Weights> weights = {};
  std::optional<Selector> selector = {};

  /// Stores all of x's buffer, and perhaps more. The other parts read only x of what it stores, and
  /// write nothing that it touches.
  std::optional<FusedStep> prologue = {};
  /// Loads the outputs, which have one shape, point by point in row-major order, and writes nothing
  /// that the products read. It may reduce over a row's gathered products, after the columns.
  std::optional<FusedStep> epilogue = {};
  /// Whether anything else reads x, or an output. If not, those need never reach memory.
  bool keeps_x = true;
  bool keeps_outputs = true;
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

/// A backend must run all four kinds.
using Step = std::variant<FusedStep, ProductStep, ScatterStep, RoutineStep>;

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

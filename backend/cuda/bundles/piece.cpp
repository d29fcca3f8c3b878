#include "backend/cuda/bundles/piece.h"

#include <algorithm>

#include "backend/cuda/driver/device.h"
#include "backend/cuda/jit/binding.h"
#include "backend/cuda/jit/kernel_text.h"
#include "backend/cuda/jit/source.h"
#include "backend/cuda/kernels/scatter/parameters.h"
#include "backend/cuda/kernels/sort/parameters.h"
#include "backend/cuda/routines/sort_kernels.h"
#include "mlx_like/base/error.h"
#include "mlx_like/base/integers.h"
#include "mlx_like/runtime/routines/sort.h"

namespace mlx_like::cuda {
namespace {

/// So that a full bundle stays within the 32,764 bytes of a kernel's parameters.
constexpr size_t kMaxPieceWords = 256;
/// Elementwise work is all latency here, so a thread takes one element, but for a copy or the like.
constexpr int kMaxUnrolledCost = 8;
constexpr int64_t kElementwiseThreads = 256;

/// One block if that holds the threads, since it can then take turns with other pieces.
Grid grid_of_threads(int64_t count) {
  const int64_t threads =
      count <= kMaxBlockThreads ? round_up(count, kWarpSize) : kElementwiseThreads;
  return {.blocks_x = checked_blocks(ceil_div(count, threads)),
          .threads_x = static_cast<uint32_t>(threads)};
}

/// The members of a piece that calls a function template of kernels/.
std::string text_of_call(const char* function, Dtype dtype, const char* parameters) {
  // clang-format off
  return concat(
      "using Parameters = ", parameters, ";\n"
      "static __forceinline__ void run(const Parameters& p, const Block& block) {\n"
      "  ", function, "<", type_of(dtype), ">(p, block);\n"
      "}\n");
  // clang-format on
}

class FusedPiece final : public Piece {
 public:
  FusedPiece(const Target& target, const FusedStep& step)
      : capacity_{target.multiprocessors, target.gpu.threads_per_multiprocessor()},
        step_(step),
        profile_(*step.program),
        words_(word_count(*step.program)) {}

  Fit fit(const Arguments& arguments) const override {
    const Problem problem(profile_, step_, arguments);
    Fit fit{.variant = small_variant(problem),
            .grid = {},
            .points = problem.row_count * problem.row_length,
            .is_small = is_small_problem(problem)};
    if (!profile_.reduces() && profile_.cost > kMaxUnrolledCost) fit.variant.unroll = 1;
    if (fit.is_small) fit.grid = grid_for(problem, fit.variant);
    fit.variant.is_piece = true;
    fit.variant.early = 0;
    return fit;
  }

  const char* header() const override { return "fused/rows.cuh"; }

  std::string text(const Variant& variant) const override {
    return piece_source(*step_.program, profile_, variant);
  }

  void append_parameters(const Arguments& arguments, std::vector<uint64_t>& words) override {
    bind_unsplit(Problem(profile_, step_, arguments), words_);
    words.insert(words.end(), words_.begin(), words_.end());
  }

 private:
  std::optional<Grid> grid_for(const Problem& problem, const Variant& variant) const {
    if (profile_.reduces()) {
      const Grid grid = choose_grid(problem, variant, capacity_);
      return grid.blocks_y == 1 ? std::optional(grid) : std::nullopt;
    }
    return grid_of_threads(std::max(ceil_div(problem.row_length, variant.unroll),
                                    std::min(problem.row_length, kElementwiseThreads)));
  }

  const Capacity capacity_;
  const FusedStep& step_;
  const Profile profile_;
  std::vector<uint64_t> words_;
};

class SortPiece final : public Piece {
 public:
  explicit SortPiece(const RoutineStep& step) : step_(step), input_(step.inputs[0]) {}

  Fit fit(const Arguments& arguments) const override {
    const Rows rows = rows_of(input_, arguments);
    Fit fit{.variant = {},
            .grid = {},
            .points = rows.total(),
            .is_small = rows.total() <= kSmallProblem};
    if (rows.length <= kMaxShortRow) fit.grid = network_grid(rows, input_.dtype);
    return fit;
  }

  const char* header() const override { return "sort/network.cuh"; }

  std::string text(const Variant& /*variant*/) const override {
    return text_of_call("sort_by_network", input_.dtype, "RowSortParameters");
  }

  void append_parameters(const Arguments& arguments, std::vector<uint64_t>& words) override {
    append_words(sort_parameters(step_, arguments), words);
  }

 private:
  const RoutineStep& step_;
  const RoutineStep::Operand& input_;
};

class AssignmentPiece final : public Piece {
 public:
  explicit AssignmentPiece(const ScatterStep& step) : step_(step) {}

  Fit fit(const Arguments& arguments) const override {
    const int64_t count = arguments[step_.count];
    const int64_t points = count * arguments[step_.width];
    Fit fit{.variant = {}, .grid = {}, .points = points, .is_small = points <= kSmallProblem};
    // Every element is compared with every row.
    if (points <= kSmallProblem / count && count <= kMaxCount) fit.grid = grid_of_threads(points);
    return fit;
  }

  const char* header() const override { return "scatter/few.cuh"; }

  std::string text(const Variant& /*variant*/) const override {
    return text_of_call("assign_few", step_.dtype, "FewRowsParameters");
  }

  void append_parameters(const Arguments& arguments, std::vector<uint64_t>& words) override {
    append_words(
        FewRowsParameters{arguments.origin(step_.target, step_.dtype),
                          arguments.origin(step_.updates, step_.dtype),
                          reinterpret_cast<const int64_t*>(arguments.origin(step_.rows, int64)),
                          static_cast<uint32_t>(arguments[step_.count]),
                          static_cast<uint32_t>(arguments[step_.width])},
        words);
  }

 private:
  static constexpr int64_t kMaxCount = 256;

  const ScatterStep& step_;
};

}  // namespace

std::optional<uint64_t> Piece::kind_of(const Step& step) {
  if (const auto* fused = std::get_if<FusedStep>(&step)) {
    if (word_count(*fused->program) > kMaxPieceWords) return {};
    // The planner makes equal programs one object.
    return reinterpret_cast<uintptr_t>(fused->program.get());
  }
  if (const auto* scatter = std::get_if<ScatterStep>(&step)) {
    if (scatter->combine != Combine::replace) return {};
    return ~static_cast<uint64_t>(scatter->dtype);
  }
  const auto* routine = std::get_if<RoutineStep>(&step);
  if (routine == nullptr || routine->routine != Routine::sort) return {};
  const auto options = options_from<SortOptions>(routine->options);
  if (options.searches() || options.selects()) return {};
  return static_cast<uint64_t>(routine->inputs[0].dtype);
}

std::unique_ptr<Piece> Piece::of(const Target& target, const Step& step) {
  if (const auto* fused = std::get_if<FusedStep>(&step))
    return std::make_unique<FusedPiece>(target, *fused);
  if (const auto* scatter = std::get_if<ScatterStep>(&step))
    return std::make_unique<AssignmentPiece>(*scatter);
  return std::make_unique<SortPiece>(std::get<RoutineStep>(step));
}

}  // namespace mlx_like::cuda

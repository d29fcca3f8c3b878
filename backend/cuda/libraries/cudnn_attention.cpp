#include "backend/cuda/libraries/cudnn_attention.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "backend/cuda/libraries/cudnn_plan.h"
#include "mlx_like/runtime/routines/attention.h"

namespace mlx_like::cuda {
namespace {

using Problem = AttentionProblem;

constexpr int kWidthMultiple = 8;
constexpr int kMaxWidth = 256;
/// Kernels put the batch and the heads on axes of the grid that end at 65,535.
constexpr int64_t kMaxHeads = 65535;
/// To repeat its results, the backward pass stores the scores' cotangents, as halves. So it is run
/// on pieces of the batch and the heads that have no more scores than this.
constexpr int64_t kMaxStoredScores = int64_t{1} << 29;

/// A plan for a new shape takes as long as thousands of small runs. So cuDNN gets only round
/// lengths, which are few and recur, and at least this many multiply-adds in the scores. Training
/// repeats its shapes more often than inference does.
constexpr int64_t kRoundLength = 128;
constexpr double kMinWorkInTraining = 0x1p31;
constexpr double kMinWork = 0x1p35;

bool repays_a_plan(const AttentionRun& run) {
  if (run.length() % kRoundLength != 0 || run.key_count() % kRoundLength != 0) return false;
  const double work = static_cast<double>(element_count(run.queries().shape)) *
                      static_cast<double>(run.key_count());
  if (run.options.keeps_totals) return work >= kMinWorkInTraining;
  // A long prompt comes in pieces, each of which meets another number of keys.
  return work >= kMinWork && run.length() == run.key_count();
}

int64_t largest_divisor(int64_t count, int64_t limit) {
  int64_t divisor = std::min(count, limit);
  while (divisor > 1 && count % divisor != 0) --divisor;
  return divisor;
}

/// One run, as launches of one plan on equal pieces.
class Pieces {
 public:
  Pieces(Gpu& gpu, const RoutineRun& routine_run) {
    const AttentionRun run(routine_run);
    if (!repays_a_plan(run)) return;
    const bool is_backward = routine_run.step.routine == Routine::attention_gradients;
    scale_ = run.scale();
    batch_ = run.batch();
    key_heads_ = run.key_heads();
    problem_ = {.dtype = run.queries().dtype,
                .pass = is_backward                ? Problem::Pass::backward
                        : run.options.keeps_totals ? Problem::Pass::forward_with_totals
                                                   : Problem::Pass::forward,
                .is_causal = run.options.is_causal,
                .length = run.length(),
                .key_count = run.key_count(),
                .width = run.queries().shape[3],
                .value_width = run.values().shape[3]};
    // cuDNN finds a row's largest score before it scales them.
    if (!(scale_ > 0) || !std::isfinite(scale_)) return;
    if (problem_.is_causal && problem_.length > problem_.key_count) return;
    if (!cut(run.heads() / key_heads_) || !bind_operands(run)) return;
    plan_ = cudnn_plan(gpu, problem_);
  }

  /// Null if the run is not for cuDNN.
  const CudnnPlan* plan() const { return plan_.get(); }

  void launch(CUstream stream, void* workspace) {
    std::array<void*, Problem::scale + 1> operands{};
    operands[Problem::scale] = &scale_;
    for (int64_t example = 0; example < batch_; example += problem_.batch) {
      for (int64_t piece = 0; piece < key_heads_ / problem_.key_heads; ++piece) {
        for (size_t i = 0; i < places_.size(); ++i) {
          const Place& place = places_[i];
          operands[i] = place.data + example * place.example_bytes + piece * place.piece_bytes;
        }
        plan_->launch(stream, operands, workspace);
      }
    }
  }

 private:
  struct Place {
    std::byte* data = nullptr;
    int64_t example_bytes = 0;
    /// From one piece of the heads to the next.
    int64_t piece_bytes = 0;
  };

  /// Returns false if not even the heads that share one key head fit.
  bool cut(int64_t group) {
    int64_t heads = kMaxHeads;
    if (problem_.pass == Problem::Pass::backward) {
      heads = std::min(heads, kMaxStoredScores / problem_.length / problem_.key_count);
    }
    if (heads < group) return false;
    problem_.key_heads = largest_divisor(key_heads_, heads / group);
    problem_.heads = problem_.key_heads * group;
    problem_.batch =
        problem_.key_heads < key_heads_ ? 1 : largest_divisor(batch_, heads / problem_.heads);
    return true;
  }

  /// Returns false for a tensor that is broadcast.
  bool bind(Problem::Operand operand, const Tensor& tensor, size_t head_axis) {
    const std::array<size_t, 3> axes{0, head_axis, 3 - head_axis};
    std::array<int64_t, 3>& strides = problem_.strides[operand];
    int64_t span = tensor.shape[3];
    for (size_t i = axes.size(); i-- > 0;) {
      // An axis of extent 1 has the stride 0, which cuDNN does not take.
      strides[i] = tensor.shape[axes[i]] == 1 ? span : tensor.strides[axes[i]];
      if (strides[i] == 0) return false;
      span = std::max(span, strides[i] * tensor.shape[axes[i]]);
    }
    const auto size = static_cast<int64_t>(size_of(tensor.dtype));
    const int64_t heads = tensor.shape[head_axis] / (key_heads_ / problem_.key_heads);
    places_[operand] = {tensor.data, strides[0] * size, heads * strides[1] * size};
    return true;
  }

  bool bind_operands(const AttentionRun& run) {
    if (!bind(Problem::queries, run.queries(), 1) || !bind(Problem::keys, run.keys(), 1) ||
        !bind(Problem::values, run.values(), 1) || !bind(Problem::result, run.result(), 2)) {
      return false;
    }
    if (problem_.pass == Problem::Pass::forward) return true;
    const auto head_bytes = static_cast<int64_t>(problem_.length * sizeof(float));
    places_[Problem::totals] = {run.totals().data, run.heads() * head_bytes,
                                problem_.heads * head_bytes};
    const bool is_whole = problem_.batch == batch_ && problem_.key_heads == key_heads_;
    if (!is_whole && problem_.heads * head_bytes % 16 != 0) return false;
    return problem_.pass != Problem::Pass::backward ||
           (bind(Problem::result_cotangent, run.result_cotangent(), 2) &&
            bind(Problem::query_cotangent, run.query_cotangent(), 2) &&
            bind(Problem::key_cotangent, run.key_cotangent(), 2) &&
            bind(Problem::value_cotangent, run.value_cotangent(), 2));
  }

  float scale_ = 1;
  int64_t batch_ = 0;
  int64_t key_heads_ = 0;
  /// Of one piece.
  Problem problem_;
  std::array<Place, Problem::scale> places_;
  std::shared_ptr<CudnnPlan> plan_;
};

class AttentionLauncher final : public Launcher {
 public:
  AttentionLauncher(Gpu& gpu, const RoutineStep& step, std::unique_ptr<Launcher> otherwise)
      : gpu_(gpu), step_(step), otherwise_(std::move(otherwise)) {}

  size_t scratch_bytes(const Arguments& arguments) override {
    const Pieces pieces(gpu_, {step_, arguments});
    if (pieces.plan() != nullptr) return pieces.plan()->workspace_bytes();
    return otherwise_->scratch_bytes(arguments);
  }

  void warm(const Arguments& arguments) override {
    if (!calls_library(arguments)) otherwise_->warm(arguments);
  }

  bool can_replay() const override { return otherwise_->can_replay(); }
  bool has_library_runs() const override { return true; }

  bool calls_library(const Arguments& arguments) const override {
    const RoutineRun run(step_, arguments);
    return repays_a_plan(AttentionRun(run));
  }

  bool launch(const Launch& launch) override {
    Pieces pieces(gpu_, {step_, launch.arguments});
    if (pieces.plan() == nullptr) return otherwise_->launch(launch);
    pieces.launch(launch.stream, launch.arguments.scratch);
    return false;
  }

 private:
  Gpu& gpu_;
  const RoutineStep& step_;
  const std::unique_ptr<Launcher> otherwise_;
};

}  // namespace

bool suits_cudnn_attention(const RoutineStep& step) {
  const auto options = options_from<AttentionOptions>(step.options);
  const auto fits = [](int width) { return width % kWidthMultiple == 0 && width <= kMaxWidth; };
  return is_half(step.inputs[0].dtype) && options.mask == AttentionOptions::Mask::none &&
         !options.has_window && !options.has_sinks && fits(options.width) &&
         fits(options.value_width);
}

std::unique_ptr<Launcher> make_cudnn_attention(const Target& target, const RoutineStep& step,
                                               std::unique_ptr<Launcher> otherwise) {
  return std::make_unique<AttentionLauncher>(target.gpu, step, std::move(otherwise));
}

}  // namespace mlx_like::cuda

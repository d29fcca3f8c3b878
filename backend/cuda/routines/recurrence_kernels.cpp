#include <algorithm>
#include <bit>

#include "backend/cuda/kernels/common/parameters.h"
#include "backend/cuda/routines/recurrence.h"
#include "mlx_like/base/error.h"
#include "mlx_like/base/integers.h"

namespace mlx_like::cuda {
namespace {

using enum RecurrenceRun::Operand;

constexpr int kMostOwn = 8;
constexpr int kMostThreads = 256;
/// Of one operand in shared memory.
constexpr int kMostStagedFloats = 2048;

TokenRows rows_of(const Tensor& tensor) { return token_rows(tensor, tensor.data); }

}  // namespace

TokenRows token_rows(const Tensor& tensor, void* data) {
  return {data, tensor.strides[0], tensor.strides[1], tensor.strides[2]};
}

RecurrenceParameters parameters_of(const RecurrenceRun& run) {
  return {.queries = rows_of(run.input(kQueries)),
          .keys = rows_of(run.input(kKeys)),
          .values = rows_of(run.input(kValues)),
          .decays = rows_of(run.input(kDecays)),
          .rates = rows_of(run.input(kRates)),
          .state = reinterpret_cast<const float*>(run.input(kState).data),
          .result = rows_of(run.result()),
          .last_state = reinterpret_cast<float*>(run.last_state().data),
          .length = run.length(),
          .heads = static_cast<int32_t>(run.heads()),
          .heads_per_key_head = static_cast<int32_t>(run.heads_per_key_head())};
}

RecurrenceCotangents cotangents_of(const RecurrenceRun& run) {
  return {.queries = rows_of(run.cotangent(kQueries)),
          .keys = rows_of(run.cotangent(kKeys)),
          .values = rows_of(run.cotangent(kValues)),
          .decays = rows_of(run.cotangent(kDecays)),
          .rates = rows_of(run.cotangent(kRates)),
          .state = reinterpret_cast<float*>(run.cotangent(kState).data)};
}

KernelText recurrence_text(const RoutineStep& step, std::string_view file,
                           const std::string& constants) {
  const auto options = options_from<RecurrenceOptions>(step.options);
  KernelText text;
  text.header = concat("recurrence/", file);
  // clang-format off
  text.declarations = concat(
      "struct Form {\n"
      "  using Element = ", type_of(step.inputs[kValues].dtype), ";\n"
      "  static constexpr int kKeyWidth = ", options.key_width, ", kValueWidth = ", options.value_width, ";\n"
      "  static constexpr bool kCorrects = ", options.corrects, ", kDecaysByChannel = ", options.decays_by_channel, ";\n"
      "  static constexpr int ", constants, ";\n"
      "};\n");
  // clang-format on
  return text;
}

LineForm::LineForm(int count, int width, int most_tokens)
    : lanes(static_cast<int>(std::bit_ceil(static_cast<uint32_t>(ceil_div(width, kMostOwn))))),
      own(static_cast<int>(round_up(ceil_div(width, lanes), 4))),
      threads(static_cast<int>(std::min<int64_t>(
          kMostThreads, round_up(ceil_div(count, kLinesPerThread) * lanes, kWarpSize)))),
      blocks(static_cast<int>(ceil_div(count, int64_t{threads} / lanes * kLinesPerThread))),
      tokens(most_tokens) {
  const int widest = std::max(lanes * own, threads / lanes * kLinesPerThread);
  while (tokens * widest > kMostStagedFloats) tokens /= 2;
}

LineForm LineForm::of_rows(const RoutineStep& step, int most_tokens) {
  const auto options = options_from<RecurrenceOptions>(step.options);
  return {options.value_width, options.key_width, most_tokens};
}

KernelText LineForm::text(const RoutineStep& step, std::string_view file) const {
  KernelText text = recurrence_text(
      step, file,
      concat("kLanes = ", lanes, ", kOwn = ", own, ", kLines = ", kLinesPerThread,
             ", kThreads = ", threads, ", kBlocks = ", blocks, ", kTokens = ", tokens));
  text.bounds = concat(threads);
  return text;
}

Grid LineForm::grid(int64_t states) const {
  return {.blocks_x = checked_blocks(states * blocks), .threads_x = static_cast<uint32_t>(threads)};
}

}  // namespace mlx_like::cuda

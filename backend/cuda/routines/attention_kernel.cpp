#include "backend/cuda/routines/attention_kernel.h"

#include "backend/cuda/jit/grid.h"
#include "mlx_like/base/error.h"

namespace mlx_like::cuda {

HeadRows rows_of(const Tensor& tensor) {
  return {tensor.data, tensor.strides[0], tensor.strides[1], tensor.strides[2]};
}

KernelText AttentionForm::text(const RoutineStep& routine, std::string parameters) const {
  const auto options = options_from<AttentionOptions>(routine.options);
  const bool has_mask = options.mask != AttentionOptions::Mask::none;
  const auto type_if = [&](bool is_present, size_t input) {
    return is_present ? type_of(routine.inputs[input].dtype) : "attention::Absent";
  };
  KernelText text;
  // clang-format off
  text.declarations = concat(
      "struct Form {\n"
      "  using Element = ", type_of(routine.inputs[0].dtype), ";\n"
      "  using Mask = ", type_if(has_mask, 3), ";\n"
      "  using Sink = ", type_if(options.has_sinks, has_mask ? 4 : 3), ";\n"
      "  static constexpr int kWidth = ", options.width, ", kValueWidth = ", options.value_width, ";\n"
      "  static constexpr int kWarps = ", warps, ", kRows = ", rows, ", kStep = ", step, ";\n"
      "  static constexpr int kCluster = ", cluster, ";\n"
      "};\n");
  // clang-format on
  text.bounds = concat(threads(), ", ", residents);
  if (cluster > 1) text.attributes = concat("__cluster_dims__(", cluster, ", 1, 1)");
  text.parameters = std::move(parameters);
  return text;
}

AttentionParameters parameters_of(const AttentionRun& run) {
  // Each of these has a block, and there are at most 2^31 − 1 of those.
  checked_blocks(run.batch() * run.heads());
  AttentionParameters p{};
  p.queries = rows_of(run.queries());
  p.keys = rows_of(run.keys());
  p.values = rows_of(run.values());
  if (run.options.mask != AttentionOptions::Mask::none) {
    p.mask = {run.mask().data, run.mask_stride(0), run.mask_stride(1), run.mask_stride(2)};
    p.mask_key_stride = run.mask_stride(3);
  }
  if (run.options.has_sinks) {
    p.sinks = run.sinks().data;
    p.sink_stride = run.sinks().strides[0];
  }
  p.result = run.result().data;
  if (run.options.keeps_totals) p.totals = reinterpret_cast<float*>(run.totals().data);
  p.batch = static_cast<int32_t>(run.batch());
  p.heads = static_cast<int32_t>(run.heads());
  p.key_heads = static_cast<int32_t>(run.key_heads());
  p.length = static_cast<int32_t>(run.length());
  p.key_count = static_cast<int32_t>(run.key_count());
  p.first_seen = static_cast<int32_t>(run.first_seen());
  p.last_seen = static_cast<int32_t>(run.last_seen());
  p.scale = run.scale();
  return p;
}

}  // namespace mlx_like::cuda

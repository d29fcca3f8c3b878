#include "backend/cuda/libraries/cudnn_attention.h"
#include "backend/cuda/routines/attention/tiling.h"
#include "backend/cuda/routines/routines.h"

namespace mlx_like::cuda {

std::unique_ptr<Launcher> make_attention_launcher(const Target& target, const RoutineStep& step) {
  using Method = AttentionOptions::Method;
  const Method method = options_from<AttentionOptions>(step.options).method;
  if (method == Method::decode) return make_decode_launcher(target, step);
  std::unique_ptr<Launcher> tiled = make_tiled_launcher(target, step);
  // Groups of warps are ahead of cuDNN, and need no plan.
  const bool is_ahead = attends_in_groups(target.gpu, step);
  if (is_ahead || !suits_cudnn_attention(step)) return tiled;
  return make_cudnn_attention(target, step, std::move(tiled));
}

}  // namespace mlx_like::cuda

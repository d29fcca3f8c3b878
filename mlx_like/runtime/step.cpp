#include "mlx_like/runtime/step.h"

namespace mlx_like {

std::vector<Step> parts_of(const ProductStep& step) {
  std::vector<Step> parts;
  if (step.prologue) parts.emplace_back(*step.prologue);
  parts.insert(parts.end(), step.projections.begin(), step.projections.end());
  if (step.epilogue) parts.emplace_back(*step.epilogue);
  return parts;
}

}  // namespace mlx_like

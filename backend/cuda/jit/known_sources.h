#pragma once

#include <memory>
#include <string>

#include "backend/cuda/jit/variant.h"

namespace mlx_like::cuda {

/// `fused_source`, written once for equal programs. A new plan has thousands of steps with a few
/// dozen programs among them, and mostly those of the plan before. Any thread may call it.
std::string known_fused_source(const std::shared_ptr<const Program>& program,
                               const Profile& profile, const Variant& variant);

}  // namespace mlx_like::cuda

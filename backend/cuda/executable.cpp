#include "backend/cuda/executable.h"

#include <algorithm>
#include <variant>

#include "backend/cuda/jit/launchers.h"
#include "backend/cuda/libraries/matmul.h"

namespace mlx_like::cuda {

CudaExecutable::CudaExecutable(Gpu& gpu, std::span<const Step> steps) : gpu_(gpu) {
  const ContextScope scope(gpu_);
  launchers_.reserve(steps.size());
  for (const Step& step : steps) {
    launchers_.push_back(std::visit([&](const auto& s) { return make_launcher(gpu, s); }, step));
  }
}

size_t CudaExecutable::scratch_bytes(const Arguments& arguments) {
  const ContextScope scope(gpu_);
  // This comes before any run, and before a product opens cuBLASLt, which compiling can overlap.
  if (!warmed_) {
    for (const auto& launcher : launchers_) launcher->warm(arguments);
    warmed_ = true;
  }
  size_t most = 0;
  for (const auto& launcher : launchers_) most = std::max(most, launcher->scratch_bytes(arguments));
  return most;
}

bool CudaExecutable::launch(const Launch& launch) {
  if (launchers_.empty()) return false;
  const Launch silent{launch.stream, launch.arguments, {}};
  for (size_t i = 0; i + 1 < launchers_.size(); ++i) launchers_[i]->launch(silent);
  return launchers_.back()->launch(launch);
}

}  // namespace mlx_like::cuda

#include "backend/cuda/executable.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "backend/cuda/jit/launchers.h"
#include "backend/cuda/libraries/matmul.h"
#include "backend/cuda/routines/routines.h"

namespace mlx_like::cuda {
namespace {

// Making a graph costs about as much as launching its kernels twice.
constexpr int kRunsBeforeReplay = 3;
constexpr size_t kMinReplayedSteps = 4;

}  // namespace

CudaExecutable::CudaExecutable(const Target& target, std::span<const Step> steps)
    : gpu_(target.gpu), steps_(steps), uses_scratch_(steps.size()) {
  const ContextScope scope(gpu_);
  launchers_.reserve(steps.size());
  for (const Step& step : steps) {
    launchers_.push_back(std::visit([&](const auto& s) { return make_launcher(target, s); }, step));
  }
  for (size_t first = 0, end = 0; first < launchers_.size(); first = end) {
    const bool generated = launchers_[first]->can_replay();
    while (end < launchers_.size() && launchers_[end]->can_replay() == generated) ++end;
    const bool pays = generated && end - first >= kMinReplayedSteps;
    stretches_.push_back({first, end, pays ? std::make_unique<Replay>(target) : nullptr});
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
  for (size_t i = 0; i < launchers_.size(); ++i) {
    const size_t bytes = launchers_[i]->scratch_bytes(arguments);
    uses_scratch_[i] = bytes > 0;
    most = std::max(most, bytes);
  }
  return most;
}

bool CudaExecutable::linger(const Launch& launch) {
  if (launchers_.size() != 1 || !launchers_[0]->is_one_block(launch.arguments)) return false;
  launchers_[0]->launch(launch);
  return true;
}

bool CudaExecutable::launch(const Launch& launch, bool may_replay) {
  const bool replays = may_replay && direct_runs_ == kRunsBeforeReplay;
  if (direct_runs_ < kRunsBeforeReplay) ++direct_runs_;
  Wait wait = launch.wait;
  // In a replay, later kernels would start before the first had done the wait.
  if (launchers_.empty() || !launchers_.front()->can_wait() ||
      (replays && stretches_.front().replay)) {
    park(gpu_, launch);
    wait = {};
  }
  bool raised = false;
  for (Stretch& stretch : stretches_) {
    Replay* const replay = replays ? stretch.replay.get() : nullptr;
    if (replay != nullptr) {
      if (!stretch.overlaps)
        stretch.overlaps.emplace(steps_.subspan(stretch.first, stretch.end - stretch.first),
                                 launch.arguments);
      replay->begin_run();
    }
    for (size_t i = stretch.first; i < stretch.end; ++i) {
      const Signal signal = i + 1 == launchers_.size() ? launch.signal : Signal{};
      if (replay != nullptr && stretch.overlaps->beside[i - stretch.first] && !uses_scratch_[i] &&
          signal.counter == nullptr) {
        replay->overlap_next(true);
      }
      raised = launchers_[i]->launch(
          {launch.stream, launch.arguments, signal, replay, std::exchange(wait, {}),
           replay != nullptr ? &stretch.overlaps->written : nullptr, launch.may_overlap && i > 0});
    }
    if (replay != nullptr) replay->launch(launch.stream);
  }
  return raised;
}

}  // namespace mlx_like::cuda

#include "backend/cuda/executable.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "backend/cuda/jit/batches.h"
#include "backend/cuda/jit/compilation.h"
#include "backend/cuda/jit/launchers.h"
#include "backend/cuda/routines/routines.h"

namespace mlx_like::cuda {
namespace {

// Making a graph costs about as much as launching its kernels twice.
constexpr int kRunsBeforeReplay = 3;
constexpr size_t kMinReplayedSteps = 4;
// A batch has a kernel of its own to compile.
constexpr size_t kMinBatchedSteps = 8;

std::unique_ptr<Launcher> launcher_for(const Target& target, std::span<const Step> unit) {
  std::vector<std::unique_ptr<Launcher>> singles;
  for (const Step& step : unit)
    singles.push_back(std::visit([&](const auto& s) { return make_launcher(target, s); }, step));
  if (unit.size() == 1) return std::move(singles[0]);
  return make_bundle_launcher(target, unit, std::move(singles));
}

}  // namespace

CudaExecutable::CudaExecutable(const Target& target, std::span<const Step> steps)
    : target_(target), bundling_(find_bundles(steps)), uses_scratch_(bundling_.units.size()) {
  const ContextScope scope(target_.gpu);
  launchers_.reserve(bundling_.units.size());
  for (const std::span<const Step> unit : bundling_.units)
    launchers_.push_back(launcher_for(target, unit));
  for (size_t first = 0, end = 0; first < launchers_.size(); first = end) {
    const bool generated = launchers_[first]->can_replay();
    size_t count = 0;
    while (end < launchers_.size() && launchers_[end]->can_replay() == generated)
      count += bundling_.units[end++].size();
    const bool pays = generated && count >= kMinReplayedSteps;
    stretches_.push_back({first, end, pays ? std::make_unique<Replay>(target) : nullptr});
    for (size_t i = first; i < end; ++i) {
      if (launchers_[i]->has_library_runs())
        stretches_.back().library_callers.push_back(launchers_[i].get());
    }
  }
}

bool CudaExecutable::start_compiling(const Arguments& arguments) {
  const ContextScope scope(target_.gpu);
  if (!warmed_) {
    for (const auto& launcher : launchers_) launcher->warm(arguments);
    warmed_ = true;
  }
  return Compilation::is_background_busy();
}

size_t CudaExecutable::scratch_bytes(const Arguments& arguments) {
  const ContextScope scope(target_.gpu);
  // This comes before any run, and before a product opens cuBLASLt, which compiling can overlap.
  if (!warmed_) start_compiling(arguments);
  size_t most = 0;
  for (Stretch& stretch : stretches_) {
    for (size_t i = stretch.first; i < stretch.end; ++i) {
      const size_t bytes = stretch.replayed.empty()
                               ? launchers_[i]->scratch_bytes(arguments)
                               : stretch.replayed[i - stretch.first].scratch_bytes(arguments);
      uses_scratch_[i] = bytes > 0;
      most = std::max(most, bytes);
    }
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
  Launch part = launch;
  // In a stretch that may be batched or replayed, other kernels could start before the first.
  if (launchers_.empty() || !launchers_.front()->can_wait() || stretches_.front().replay) {
    park(target_.gpu, launch);
    part.wait = {};
  }
  bool raised = false;
  const auto calls_library = [&](const Launcher* one) {
    return one->calls_library(launch.arguments);
  };
  for (Stretch& stretch : stretches_) {
    const bool is_replayed =
        replays && std::ranges::none_of(stretch.library_callers, calls_library);
    part.replay = is_replayed ? stretch.replay.get() : nullptr;
    raised = launch_stretch(stretch, part);
    part.wait = {};
  }
  for (LoneSequence& sequence : bundling_.lone_sequences)
    sequence.watch_size(target_, launch.arguments);
  return raised;
}

void CudaExecutable::begin_replay(Stretch& stretch) {
  for (size_t i = stretch.first + stretch.replayed.size(); i < stretch.end; ++i)
    stretch.replayed.emplace_back(bundling_.units[i], *launchers_[i]);
  if (std::exchange(stretch.is_unfinished, true)) {
    for (ReplayedStep& step : stretch.replayed) step.forget_kernels();
  }
  stretch.replay->begin_run();
}

bool CudaExecutable::launch_stretch(Stretch& stretch, Launch launch) {
  const size_t count = stretch.end - stretch.first;
  std::optional<Overlaps>& overlaps = stretch.overlaps;
  if (stretch.replay && !overlaps)
    overlaps.emplace(std::span(bundling_.units).subspan(stretch.first, count), launch.arguments);
  if (launch.replay != nullptr) {
    launch.written = &overlaps.value().written;
    begin_replay(stretch);
  }
  const Signal signal = std::exchange(launch.signal, {});
  bool raised = false;
  for (size_t first = 0, end = 0; first < count; first = end) {
    end = overlaps ? overlaps->end_of_group(first) : first + 1;
    const bool is_batched = end - first >= kMinBatchedSteps;
    Batches batches;
    bool has_leader = false;
    for (size_t step = stretch.first + first; step < stretch.first + end; ++step) {
      if (is_batched && launchers_[step]->join(batches, launch.arguments)) continue;
      Launch own = launch;
      launch.wait = {};
      own.may_overlap &= step > 0;
      if (!is_batched && step + 1 == launchers_.size()) own.signal = signal;
      if (own.replay != nullptr)
        own.replay->overlap_next(has_leader && !uses_scratch_[step] &&
                                 own.signal.counter == nullptr);
      raised = own.replay != nullptr && !is_batched
                   ? stretch.replayed[step - stretch.first].launch(own)
                   : launchers_[step]->launch(own);
      has_leader = true;
    }
    batches.launch(launch);
  }
  if (launch.replay != nullptr) {
    launch.replay->launch(launch.stream);
    stretch.is_unfinished = false;
  }
  return raised;
}

}  // namespace mlx_like::cuda

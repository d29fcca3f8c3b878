#pragma once

#include <optional>

#include "backend/cuda/routines/recurrence_chunks.h"

namespace mlx_like::cuda {

/// For either routine. What cannot go in chunks goes to kernels that take token after token.
template <class TokenKernels>
class RecurrenceLauncher final : public Launcher {
 public:
  RecurrenceLauncher(const Target& target, const RoutineStep& step)
      : gpu_(target.gpu),
        multiprocessors_(target.multiprocessors),
        step_(step),
        by_tokens_(target.gpu, step) {}

  size_t scratch_bytes(const Arguments& arguments) override {
    const RoutineRun routine(step_, arguments);
    return is_chunked(arguments) ? ChunkedRecurrence::scratch_bytes(routine)
                                 : by_tokens_.scratch_bytes(RecurrenceRun(routine));
  }

  void warm(const Arguments& arguments) override {
    if (!is_chunked(arguments)) {
      by_tokens_.warm(arguments[step_.inputs[RecurrenceRun::kValues].shape[1]]);
    } else if (!chunked_) {
      chunked_.emplace(gpu_, multiprocessors_, step_);
    }
  }

  bool can_replay() const override { return true; }

  bool launch(const Launch& launch) override {
    warm(launch.arguments);
    const RoutineRun routine(step_, launch.arguments);
    const RecurrenceRun run(routine);
    if (is_chunked(launch.arguments)) {
      chunked_.value().launch(launch, run);
    } else {
      by_tokens_.launch(launch, run);
    }
    return false;
  }

 private:
  bool is_chunked(const Arguments& arguments) const {
    return ChunkedRecurrence::takes(gpu_, step_, arguments);
  }

  Gpu& gpu_;
  const int multiprocessors_;
  const RoutineStep& step_;
  TokenKernels by_tokens_;
  std::optional<ChunkedRecurrence> chunked_;
};

}  // namespace mlx_like::cuda

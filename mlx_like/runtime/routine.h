// Routines: the work that is no fused program, and that each backend does in its own way.
// A header in routines/ gives each one's operands, options and parameters.
#pragma once

#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include "mlx_like/runtime/action.h"
#include "mlx_like/runtime/step.h"

namespace mlx_like {

/// Which one a RoutineStep runs.
enum class Routine : uint8_t {
  scan,
  sort,
  convolution,
  fourier,
  factorisation,
  attention,
  attention_gradients,
  /// Only nodes have this one. The planner makes a ProductStep of it.
  projection,
  recurrence,
  recurrence_gradients,
  /// Only the planner makes this one, so no node has it.
  thin_product,
};

/// For messages and traces.
std::string_view name_of(Routine routine);

/// A routine's options travel as words. Padding would give equal options different words.
template <class Options>
requires std::has_unique_object_representations_v<Options> Words words_of(const Options& options) {
  Words words((sizeof(Options) + sizeof(int64_t) - 1) / sizeof(int64_t), 0);
  std::memcpy(words.data(), &options, sizeof(Options));
  return words;
}

/// The way back from `words_of`.
template <class Options>
Options options_from(const Words& words) {
  Options options;
  std::memcpy(static_cast<void*>(&options), words.data(), sizeof(Options));
  return options;
}

/// One run of a routine step. An axis of extent 1 has the stride 0, and `data` is null if the
/// arguments have no buffers yet.
struct RoutineRun {
  /// Binds the step's operands and parameters. The step must outlive it.
  RoutineRun(const RoutineStep& step, const Arguments& arguments);

  /// The step's options, as the struct that its routine's header defines.
  template <class Options>
  Options options() const {
    return options_from<Options>(step.options);
  }

  const RoutineStep& step;
  SmallVector<Tensor, 6> inputs;
  SmallVector<Tensor, 3> outputs;
  SmallVector<int64_t> parameters;
};

}  // namespace mlx_like

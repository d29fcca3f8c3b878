#include "mlx_like/transforms/compile.h"

#include <atomic>
#include <cstdlib>

#include "mlx_like/transforms/recording/recording_cache.h"
#include "mlx_like/transforms/sweep/sweep.h"

namespace mlx_like {
namespace {

std::atomic<bool>& enabled() {
  static std::atomic<bool> is_enabled = std::getenv("MLX_DISABLE_COMPILE") == nullptr;
  return is_enabled;
}

}  // namespace

Function compile(Function function, bool shapeless) {
  return [function = std::move(function),
          cache = std::make_shared<RecordingCache>(shapeless)](const Arrays& arguments) {
    if (!is_compile_enabled()) return function(arguments);
    Inputs inputs = nodes_of(arguments);
    const auto compiled = cache->find({}, inputs);
    const Inputs outputs =
        compiled ? compiled->replay(std::move(inputs)) : cache->record({}, inputs, function);
    return Arrays(outputs.begin(), outputs.end());
  };
}

void enable_compile() { enabled() = true; }

void disable_compile() { enabled() = false; }

bool is_compile_enabled() { return enabled(); }

}  // namespace mlx_like

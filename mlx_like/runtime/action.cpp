#include "mlx_like/runtime/action.h"

#include "mlx_like/base/error.h"

namespace mlx_like {

std::string describe(const Action& action, bool on_gpu) {
  const char* kind = on_gpu ? "custom kernel" : "host call";
  return concat(action.role() == Action::Role::local ? kind : "collective", " '", action.name(),
                "'");
}

}  // namespace mlx_like

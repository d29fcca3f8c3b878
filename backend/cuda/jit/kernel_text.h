#pragma once

#include <string>

#include "mlx_like/base/dtype.h"

namespace mlx_like::cuda {

/// The parts of a generated kernel, which lies in the namespace mlx_like::cuda.
///
/// In a replay a kernel starts while those before it still run, and waits for them between `early`
/// and `body` (kernels/common/order.cuh). So the body must read what they wrote with plain or
/// volatile loads: those through __ldg or a __restrict__ pointer may move up past the wait.
struct KernelText {
  std::string source() const;

  /// A file of kernels/.
  std::string header;
  std::string declarations = {};
  /// The arguments of __launch_bounds__.
  std::string bounds;
  /// Any others, such as __cluster_dims__.
  std::string attributes = {};
  /// The type of the one parameter, `p`.
  std::string parameters;
  /// Statements that store nothing, and load only what is settled (Launch::is_settled). To do
  /// more here, call `await_earlier(order)` first.
  std::string early = {};
  std::string body;
  /// Whether it calls `let_next_start` itself, so that the next kernel does not start at once.
  bool holds_next_back = false;
};

/// As kernels write it.
std::string type_of(Dtype dtype);

}  // namespace mlx_like::cuda

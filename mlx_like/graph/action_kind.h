#pragma once

#include "mlx_like/graph/node.h"

namespace mlx_like {

/// An action node's second attribute. All but the first may fail at one step and not at the next,
/// so an update that depends on one waits for it.
enum class ActionKind : uint8_t {
  plain,
  /// A user's function on the CPU.
  host_call,
  /// An ExchangingAction (runtime/communicator.h).
  exchange,
};

/// Any other node counts as a plain action.
inline ActionKind action_kind_of(const Node& node) {
  return node.primitive == &primitives::action ? static_cast<ActionKind>(node.attributes[1])
                                               : ActionKind::plain;
}

}  // namespace mlx_like

#include "mlx_like/graph/small_parts.h"

#include "mlx_like/graph/contents.h"
#include "mlx_like/graph/function_call.h"
#include "mlx_like/runtime/host/locks.h"

namespace mlx_like {
namespace {

bool may_be_view(const Node& node) {
  using Kind = Primitive::Kind;
  const Kind kind = node.primitive->kind;
  return kind == Kind::slice || kind == Kind::reshape || kind == Kind::transpose ||
         kind == Kind::squeeze || kind == Kind::expand_dims || kind == Kind::alias ||
         kind == Kind::output || node.primitive == &primitives::function;
}

size_t bytes_of(const Node& node) { return element_count(node.shape) * size_of(node.dtype); }

size_t bytes_behind(const Node& node) {
  const Contents* contents = node.contents.load();
  return contents != nullptr ? contents->storage->home()->bytes() : bytes_of(node);
}

}  // namespace

bool is_small_part(const NodeRef& node) {
  if (node->contents.load() != nullptr || !may_be_view(*node))
    return 2 * bytes_of(*node) < bytes_behind(*node);
  // Another thread's evaluation could drop the inputs.
  const auto lock = locked(Lock::scheduling);
  CallViewer viewer;
  const Node* whole = viewer.see(node);
  while (whole->contents.load() == nullptr && may_be_view(*whole))
    whole = viewer.see(whole->inputs[0]);
  return 2 * bytes_of(*node) < bytes_behind(*whole);
}

}  // namespace mlx_like
